package invalidate

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/corral/corral/cmd/corral/internal/show"
	"github.com/corral/corral/cmd/corral/internal/target"
	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/keytext"
)

// item is one key or tag from the command line.
type item struct {
	// texts are invalidated: the text without the traces of pasting and, as any text can be a key, with them.
	texts []string
	// guesses are what may have been meant. They are only looked up.
	guesses []string
}

func (r Request) items() (items []item, err error) {
	for _, typed := range r.Texts {
		clean := target.Unpaste(typed)
		if err := r.checkOwner(clean); err != nil {
			return nil, err
		}
		texts := slices.Compact([]string{r.textOf(clean), r.textOf(typed)})
		if slices.ContainsFunc(texts, func(text string) bool { return len(text) > keytext.MaxLen }) {
			return nil, fmt.Errorf("%s is longer than a key or tag can be, which is %d bytes", quote(clean), keytext.MaxLen)
		}
		items = append(items, item{texts, r.guesses(texts[0])})
	}
	return items, nil
}

// textOf returns the key text of a whole Redis key, or the tag of a tag's generation key. Other text stays.
func (r Request) textOf(typed string) string {
	if r.Kind == Keys {
		return strings.TrimPrefix(typed, r.Space.Entries)
	}
	for i := range uint8(keyspace.Copies) {
		if tag, ok := strings.CutPrefix(typed, r.Space.Tag(i, "")); ok {
			return tag
		}
	}
	return typed
}

// checkOwner refuses a whole Redis key that is not of this fleet, or not of this kind.
func (r Request) checkOwner(typed string) error {
	readings := keyspace.Parse(typed)
	if readings == nil || r.textOf(typed) != typed {
		return nil
	}
	if k := readings[0]; !k.Bookkeeping {
		return fmt.Errorf("%s is the Redis key of an entry of %s; to invalidate it, run: %s",
			quote(typed), fleetName(k.Prefix, k.Name), CommandFor(k))
	}
	return fmt.Errorf("%s is a bookkeeping key; give a key text, --tag TAG or --all", quote(typed))
}

// CommandFor returns the command line that invalidates an entry.
func CommandFor(k keyspace.Key) string {
	line := "corral invalidate " + quote(k.Name) + " " + quote(k.Text)
	if k.Prefix != "" {
		line += " --prefix " + quote(k.Prefix)
	}
	return line
}

var plainUUID = regexp.MustCompile(`^(\w{8})(\w{4})(\w{4})(\w{4})(\w{12})$`)

// guesses returns other spellings of text, and its parts if it may be a list.
func (r Request) guesses(text string) []string {
	lower := strings.ToLower(text)
	guesses := append(strings.FieldsFunc(text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }),
		lower, strings.TrimPrefix(lower, "0x"), plainUUID.ReplaceAllString(strings.TrimPrefix(lower, "0x"), "$1-$2-$3-$4-$5"))
	if _, afterName, ok := strings.Cut(text, r.Space.Name+":"); ok {
		guesses = append(guesses, strings.TrimPrefix(afterName, "{}:"))
	}
	if number, err := strconv.ParseInt(text, 10, 64); err == nil {
		guesses = append(guesses, strconv.FormatInt(number, 10))
	}
	return slices.DeleteFunc(guesses, func(guess string) bool { return guess == text })
}

// result says whether the item matched anything and, if not, what looks wrong with it.
func (it item) result(found map[string]bool) Result {
	isFound := func(text string) bool { return found[text] }
	if at := slices.IndexFunc(it.texts, isFound); at >= 0 {
		return Result{Text: show.Text(it.texts[at], maxShown), Found: true}
	}
	text := it.texts[0]
	result := Result{Text: show.Text(text, maxShown)}
	switch guess := slices.IndexFunc(it.guesses, isFound); {
	case guess >= 0:
		result.Doubt = "Redis has " + quote(it.guesses[guess]) + " instead: give the exact text, and each as an argument of its own"
	case text == "":
		result.Doubt = "it is empty, as from a shell variable that is not set"
	case strings.Contains(text, "*"):
		result.Doubt = "patterns are not expanded: use --tag or --all for many keys"
	}
	return result
}
