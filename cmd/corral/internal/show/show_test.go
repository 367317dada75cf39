package show

import "testing"

func TestFormats(t *testing.T) {
	for _, test := range [][2]string{
		{Text("用户 \"a\"\n\x1b\u009b\u202e\xff", 20), `用户 "a"\n\x1b\u009b\u202e\xff`},
		{Text("abcd", 3), "abc…"},
		{Text("abc", 3), "abc"},
		{Count(999), "999"},
		{Count(1_002_003), "1,002,003"},
		{Span(999), "999 ms"},
		{Span(1_449), "1.4 s"},
		{Span(26_800), "27 s"},
		{Span(119_700), "2 min"},
		{Span(5_400_000), "1 h 30 min"},
		{Span(9_000_000_000_000), "104166 d 16 h"},
	} {
		if got, want := test[0], test[1]; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
