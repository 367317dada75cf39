// Package show formats text and numbers for a terminal.
package show

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"
)

// Text makes untrusted text safe to print: control characters, invisible ones and invalid bytes become
// Go escapes, and text past limit characters is cut.
func Text(text string, limit int) string {
	var b strings.Builder
	for n := 0; text != ""; n++ {
		if n == limit {
			return b.String() + "…"
		}
		r, size := utf8.DecodeRuneInString(text)
		if strconv.IsPrint(r) && r != utf8.RuneError {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// Count writes a number that is not negative with thousands separators.
func Count[N int | int64](n N) string {
	if n < 1000 {
		return strconv.Itoa(int(n))
	}
	return fmt.Sprintf("%s,%03d", Count(n/1000), n%1000)
}

// Percent writes a share between 0 and 1.
func Percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

// Span writes a length of time, given in milliseconds, to the precision that a person wants.
func Span(ms int64) string {
	const second, minute, hour, day = 1000, 60_000, 3_600_000, 86_400_000
	pair := func(major int64, majorName string, minor int64, minorName string) string {
		n := (ms + minor/2) / minor
		text := fmt.Sprintf("%d %s", n/(major/minor), majorName)
		if rest := n % (major / minor); rest != 0 {
			text += fmt.Sprintf(" %d %s", rest, minorName)
		}
		return text
	}
	switch {
	case ms < second:
		return fmt.Sprintf("%d ms", ms)
	case ms < 10*second:
		return strconv.FormatFloat(float64((ms+50)/100)/10, 'f', -1, 64) + " s"
	case ms < 100*second:
		return fmt.Sprintf("%d s", (ms+second/2)/second)
	case ms < hour:
		return pair(minute, "min", second, "s")
	case ms < 2*day:
		return pair(hour, "h", minute, "min")
	default:
		return pair(day, "d", hour, "h")
	}
}

// Duration is Span for a time.Duration.
func Duration(d time.Duration) string { return Span(d.Milliseconds()) }

// Paragraph writes text in lines of about 100 columns: the first after label, the others aligned with it.
func Paragraph(w io.Writer, label, text string) {
	const width = 100
	line, empty := label, true
	for word := range strings.FieldsSeq(text) {
		if !empty && utf8.RuneCountInString(line+word) >= width {
			fmt.Fprintln(w, line)
			line, empty = strings.Repeat(" ", utf8.RuneCountInString(label)), true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	fmt.Fprintln(w, line)
}
