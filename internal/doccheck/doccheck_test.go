// Package doccheck keeps the Go snippets in the docs compiling. Each go fence in README*.md and
// docs/*.md must be a run of whole lines from one compiled file, but for spacing and blank lines. A
// line that is just "// ..." stands for any number of lines. `make lint` compiles the nested modules.
package doccheck

import (
	"go/build"
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
)

const (
	root = "../.."
	gap  = "// ..."
)

func TestSnippetsAreCompiled(t *testing.T) {
	repository := os.DirFS(root)
	sources := compiledFiles(t, repository)
	readmes, _ := fs.Glob(repository, "README*.md")
	pages, _ := fs.Glob(repository, "docs/*.md")
	count := 0
	for _, page := range append(readmes, pages...) {
		for _, f := range fences(read(t, repository, page)) {
			count++
			if !slices.ContainsFunc(sources, func(s source) bool { return s.has(f.lines) }) {
				t.Errorf("%s:%d: no compiled Go file has this snippet:\n%s", page, f.start, strings.Join(f.lines, "\n"))
			}
		}
	}
	if count == 0 {
		t.Error("the docs have no Go snippets")
	}
}

func TestMatching(t *testing.T) {
	s := parse("package p\n\nfunc f() {\n\ta  := 1\n\n\tb := 2\n\tc := `\nd := 4\n`\n\t/*\n\te := 5\n\t*/\n\t// g := 6\n}\n")
	for snippet, want := range map[string]bool{
		"a := 1\nb := 2":           true,
		"func f() {\n// ...\n}":    true,
		"func f() {\nb := 2":       false,
		"b := 2\n// ...\na := 1":   false,
		"a :=":                     false,
		"d := 4":                   false,
		"e := 5":                   false,
		"g := 6":                   false,
		"a := 1\n// ...\nabsent()": false,
	} {
		found := fences("text\n```sh\nls\n```\n  ```go\n" + snippet + "\n  ```\n")
		if len(found) != 1 || s.has(found[0].lines) != want {
			t.Errorf("%q: want one fence and a match of %v, got %v", snippet, want, found)
		}
	}
}

func read(t *testing.T, repository fs.FS, name string) string {
	text, err := fs.ReadFile(repository, name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func normalize(line string) string { return strings.Join(strings.Fields(line), " ") }

type fence struct {
	start int
	lines []string
}

func fences(markdown string) (found []fence) {
	inside := false
	for i, line := range strings.Split(markdown, "\n") {
		line = normalize(line)
		switch language, _, _ := strings.Cut(line, " "); {
		case language == "```go" || language == "```golang":
			inside, found = true, append(found, fence{start: i + 1})
		case line == "```":
			inside = false
		case inside && line != "":
			last := &found[len(found)-1]
			last.lines = append(last.lines, line)
		}
	}
	return found
}

// source is the lines of a Go file that are not blank.
type source struct {
	lines  []string
	quoted []bool // the line starts within a raw string or a block comment
}

// compiledFiles returns the files that "./..." builds or tests, in every module.
func compiledFiles(t *testing.T, repository fs.FS) (sources []source) {
	err := fs.WalkDir(repository, ".", func(name string, entry fs.DirEntry, err error) error {
		base := path.Base(name)
		switch {
		case err != nil:
			return err
		case entry.IsDir() && name != "." && (base == "testdata" || base[0] == '.' || base[0] == '_'):
			return fs.SkipDir
		case entry.IsDir() || path.Ext(name) != ".go":
			return nil
		}
		compiled, err := build.Default.MatchFile(path.Join(root, path.Dir(name)), base)
		if compiled {
			sources = append(sources, parse(read(t, repository, name)))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return sources
}

func parse(text string) (s source) {
	file := token.NewFileSet().AddFile("", -1, len(text))
	var tokens scanner.Scanner
	tokens.Init(file, []byte(text), nil, scanner.ScanComments)
	quoted := map[int]bool{}
	for pos, kind, literal := tokens.Scan(); kind != token.EOF; pos, kind, literal = tokens.Scan() {
		if kind == token.STRING || kind == token.COMMENT {
			for i := range strings.Count(literal, "\n") {
				quoted[file.Line(pos)+1+i] = true
			}
		}
	}
	for i, line := range strings.Split(text, "\n") {
		line = normalize(line)
		if line != "" {
			s.lines, s.quoted = append(s.lines, line), append(s.quoted, quoted[i+1])
		}
	}
	return s
}

func (s source) has(snippet []string) bool {
	for at := 0; len(snippet) > 0; {
		end := slices.Index(snippet, gap)
		if end < 0 {
			end = len(snippet)
		}
		for ; at+end <= len(s.lines); at++ {
			if end == 0 || !s.quoted[at] && slices.Equal(s.lines[at:at+end], snippet[:end]) {
				break
			}
		}
		at += end
		if at > len(s.lines) {
			return false
		}
		snippet = snippet[min(end+1, len(snippet)):]
	}
	return true
}
