package value

import (
	"fmt"
	"io"
	"reflect"
	"strings"

	"github.com/cespare/xxhash/v2"
)

// Shape returns a fingerprint of V's structure that is the same in every process and build. It changes when a field
// is added, removed, renamed, retyped or moved. The names of V and of the structs in it play no part.
func Shape[V any]() uint64 { return shapeOf(reflect.TypeFor[V](), false) }

// TagShape is Shape with the struct tags included, for codecs that read them.
func TagShape(t reflect.Type) uint64 { return shapeOf(t, true) }

// mix folds further fingerprints into a shape, which stays as it is if there are none.
func mix(shape uint64, more ...uint64) uint64 {
	for _, word := range more {
		shape = xxhash.Sum64(fmt.Append(nil, shape, word))
	}
	return shape
}

func shapeOf(t reflect.Type, tags bool) uint64 {
	digest := xxhash.New()
	s := shaper{out: digest, tags: tags, seen: map[reflect.Type]int{}}
	if t.PkgPath() == "" {
		s.seen[t] = 0 // so that the other types are numbered alike whether or not V has a name
	}
	s.describe(t)
	return digest.Sum64()
}

type shaper struct {
	out  io.Writer
	tags bool
	seen map[reflect.Type]int // named types, numbered as they are met, so that recursion ends
}

func (s *shaper) printf(format string, args ...any) {
	_, _ = fmt.Fprintf(s.out, format, args...) // a digest cannot fail
}

func (s *shaper) describe(t reflect.Type) {
	if name := libraryName(t); name != "" {
		s.printf("%s;", name)
		return
	}
	if t.PkgPath() != "" {
		if number, ok := s.seen[t]; ok {
			s.printf("#%d;", number)
			return
		}
		s.seen[t] = len(s.seen)
		if m := marshalerOf(t); m != nil {
			s.printf("%s ", m.name)
		}
	}
	s.printf("%v(", t.Kind())
	switch t.Kind() {
	case reflect.Struct:
		s.fields(t)
	case reflect.Array:
		s.printf("%d,", t.Len())
		s.part(t.Elem())
	case reflect.Map:
		s.part(t.Key())
		s.part(t.Elem())
	case reflect.Pointer, reflect.Slice, reflect.Chan:
		s.part(t.Elem())
	case reflect.Interface, reflect.Func:
		if t.Name() == "" {
			s.printf("%v", t)
		}
	default:
	}
	s.printf(")")
}

// part describes a type inside another. A named kind keeps its name, since int64 to time.Duration is a change of
// meaning that the structure does not show.
func (s *shaper) part(t reflect.Type) {
	if _, met := s.seen[t]; !met && t.PkgPath() != "" && t.Kind() != reflect.Struct {
		name, _, _ := strings.Cut(t.Name(), "[")
		s.printf("%s=", name)
	}
	s.describe(t)
}

func (s *shaper) fields(t reflect.Type) {
	for f := range t.Fields() {
		s.printf("%s,%t,", f.Name, f.Anonymous)
		if s.tags {
			s.printf("%q,", f.Tag)
		}
		s.part(f.Type)
	}
}

// libraryName stands in for the structure of types whose private fields change from one release of Go or protobuf
// to the next. It is empty for all others.
func libraryName(t reflect.Type) string {
	if IsTime(t) {
		return "time.Time"
	}
	if t.Kind() != reflect.Struct {
		return ""
	}
	switch t.PkgPath() {
	case "time", "math/big", "net/netip", "sync", "sync/atomic", protobufRuntime:
		return t.String()
	}
	return ""
}
