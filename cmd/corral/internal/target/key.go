package target

import (
	"regexp"
	"strconv"
	"strings"
)

// listNumber starts each line of a list that redis-cli prints.
var listNumber = regexp.MustCompile(`^(\d+\) +)+"`)

// Unpaste takes off what comes with a key that is copied from redis-cli, a log or a file: space around
// it, a list's number, and quotes with their escapes.
func Unpaste(text string) string {
	text = listNumber.ReplaceAllString(strings.TrimSpace(text), `"`)
	if len(text) < 2 || text[0] != text[len(text)-1] || !strings.ContainsAny(text[:1], "\"'`") {
		return text
	}
	if plain, err := strconv.Unquote(text); err == nil {
		return plain
	}
	return text[1 : len(text)-1]
}
