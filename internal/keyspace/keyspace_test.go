package keyspace_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/corral/corral/internal/keyspace"
)

func spaceOf(t *testing.T, name string) *keyspace.Space {
	t.Helper()
	s, err := keyspace.New("", name)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// Processes of different builds must agree on all of these.
func TestStoredNamesAndHashes(t *testing.T) {
	s := spaceOf(t, "user")
	for _, c := range [][2]string{
		{s.Entries, "corral:user:{}:"},
		{s.Home("roster"), "corral:{user}:roster"},
		{s.Generation(0), "corral:{user#0}:generation"},
		{s.Generation(keyspace.Copies - 1), "corral:{user#63}:generation"},
		{s.Generation(255), "corral:{user#63}:generation"}, // the index of a damaged entry can be any byte
		{s.Tag(7, "team:{1}"), "corral:{user#7}:generation:team:{1}"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
	const xxh64 uint64 = 0x44bc2cf5ad770999 // of "abc"
	if key, tag := keyspace.KeyHash([]byte("abc")), keyspace.TagHash("abc"); key != xxh64 || tag != ^xxh64 {
		t.Errorf("got the hashes %#x and %#x", key, tag)
	}
}

func TestBadNamesAreRefused(t *testing.T) {
	for cause, names := range map[string][]string{
		"empty":       {""},
		"201 bytes":   {strings.Repeat("n", 201)},
		"brace":       {"a{", "}a", "a:{}:b"},
		"unprintable": {"a\nb", "\x00", "\xff", "a\u200bb"},
		"space":       {" a", "a "},
	} {
		for _, name := range names {
			if _, err := keyspace.New("", name); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("%q: got the error %v, want one with %q", name, err, cause)
			}
		}
	}
	for _, name := range []string{strings.Repeat("n", 200), "a b", "a:b#1", "用户"} {
		spaceOf(t, name)
	}
}

func TestForeignKeysAreNotRecognized(t *testing.T) {
	for _, key := range []string{
		"", "corral:", "user:{}:1", "corral:user:1", "corral::{}:1", "corral:a}:{}:1", "x:corral:a", "x:corral::1", "{x}:corral:a:1", `x:corral:a\`,
	} {
		if readings := keyspace.Parse(key); readings != nil {
			t.Errorf("%q is taken for %+v", key, readings)
		}
	}
}

// Without a prefix, no key's text or tag can make a name look like another fleet's, or like one of the
// other kind. With one, the right reading is among those found.
func FuzzNamesAreRecognized(f *testing.F) {
	for _, prefix := range []string{"", "shop:", "corral:", "my-corral:"} {
		f.Add(prefix, "user", "42")
		f.Add(prefix, "a:", "")
		f.Add(prefix, `a\:corral:b`, "b:{}:c")
		f.Add(prefix, ":", "corral:{user}:roster")
		f.Add(prefix, "user", "{}:1")
	}
	f.Fuzz(func(t *testing.T, prefix, name, text string) {
		s, err := keyspace.New(prefix, name)
		if err != nil {
			t.Skip()
		}
		bookkeeping := keyspace.Key{Prefix: prefix, Bookkeeping: true}
		for key, want := range map[string]keyspace.Key{
			s.Entries + text: {Prefix: prefix, Name: name, Text: text},
			s.Home(text):     bookkeeping, s.Generation(1): bookkeeping, s.Tag(1, text): bookkeeping,
		} {
			if got := keyspace.Parse(key); !slices.Contains(got, want) || prefix == "" && got[0] != want {
				t.Errorf("%q is taken for %+v", key, got)
			}
		}
	})
}

func TestAPrefixGoesBeforeEveryName(t *testing.T) {
	entries := map[string]bool{}
	for _, fleet := range [][2]string{{"a", "b:c"}, {"a:b", "c"}, {`a\`, "b:c"}, {`a\:b`, "c"}, {"a:", "c"}, {"a", ":c"}} {
		s, err := keyspace.New("shop:", fleet[0])
		if err != nil {
			t.Fatal(err)
		}
		for _, name := range []string{s.Entries, s.Home("roster"), s.Generation(3), s.Tag(3, "t")} {
			if !strings.HasPrefix(name, "shop:corral:") {
				t.Errorf("%q lacks the prefix", name)
			}
		}
		key := s.Entries + fleet[1]
		if entries[key] || strings.Contains(key, "{") {
			t.Errorf("%q is shared by two fleets, or has a hash tag", key)
		}
		entries[key] = true
	}
	for _, prefix := range []string{"{shop}:", "a\n", " a", strings.Repeat("p", 201)} {
		if _, err := keyspace.New(prefix, "user"); err == nil || !strings.Contains(err.Error(), "the prefix") {
			t.Errorf("%q: got the error %v", prefix, err)
		}
	}
}
