package doctor

import (
	"regexp"
	"strings"
)

// statement is an SQL text without its comments, which often carry a trace id for each request.
type statement struct {
	exact    string
	masked   string // with ? for each literal
	prepared bool   // it had placeholders of its own
}

// sqlToken lets a comment or a quotation run to the end, since the text may have been cut short.
var sqlToken = regexp.MustCompile(`(?s)` +
	`(\s+|/\*.*?(?:\*/|$)|(?:--\s|#)[^\n]*)` + // 1: space and comments
	`|('(?:[^'\\]|\\.?|'')*'?|"(?:[^"\\]|\\.?|"")*"?|\d[\w.]*)` + // 2: literals
	"|`[^`]*`|[\\pL_$][\\pL\\d_$]*|.") // names, and anything else

var placeholderList = regexp.MustCompile(`\?( ?, ?\?){2,}`)

func parseStatement(text string) (s statement) {
	var exact, masked strings.Builder
	spaced := true
	for _, match := range sqlToken.FindAllStringSubmatch(text, -1) {
		token, space, literal := match[0], match[1] != "", match[2] != ""
		if space {
			if spaced {
				continue
			}
			token = " "
		}
		spaced, s.prepared = space, s.prepared || token == "?"
		exact.WriteString(token)
		if literal {
			token = "?"
		}
		masked.WriteString(token)
	}
	s.exact = strings.TrimSpace(exact.String())
	s.masked = placeholderList.ReplaceAllString(strings.TrimSpace(masked.String()), "?, …")
	return s
}

var readStatement = regexp.MustCompile(`(?i)^[( ]*(select|with|call)\b`)

// isRead leaves out what piles up for reasons that no cache cures, such as COMMIT.
func (s statement) isRead() bool { return readStatement.MatchString(s.masked) }
