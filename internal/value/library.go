package value

import (
	"reflect"
	"slices"
	"strings"
	"sync"
)

// This file has what is known about the private fields of Go's own library and of protobuf.

const (
	protobufInternals = "google.golang.org/protobuf/internal/"
	protobufRuntime   = protobufInternals + "impl"
)

// standardRoots tells Go's packages from those of a module whose path has no dot either.
var standardRoots = strings.Fields(`archive bufio bytes compress container context crypto database debug embed encoding
	errors expvar flag fmt go hash html image index internal io iter log math mime net os plugin reflect regexp runtime
	strings sync syscall testing text time unique weak`)

// libraryOf returns the library package that declares the private fields of the struct t, if there is one. It looks at
// the fields, since a type that is defined from a library's has them too.
func libraryOf(t reflect.Type) string {
	for f := range t.Fields() {
		root, _, _ := strings.Cut(f.PkgPath, "/")
		if HoldsData(&f) && (slices.Contains(standardRoots, root) || strings.HasPrefix(f.PkgPath, protobufInternals)) {
			return f.PkgPath
		}
	}
	return ""
}

// Internal reports whether the unexported fields of the struct t change between releases of Go or protobuf, and so
// must not be given made-up values.
func Internal(t reflect.Type) bool { return libraryOf(t) != "" || isProtobufMessage(t) }

// isSealed reports whether the private fields of the struct t must not be copied. In Go's library they tend to be file
// descriptors, interned pointers and pointers to the value itself, so only those known to be data are let through. A
// sync.Once is among them: the fields that it has set are carried, so it must not run again.
func isSealed(t reflect.Type) bool {
	switch libraryOf(t) {
	case "", "bytes", "math/big", "sync/atomic":
		return false
	default:
		return !t.ConvertibleTo(reflect.TypeFor[sync.Once]())
	}
}

var locks = []reflect.Type{reflect.TypeFor[sync.Mutex](), reflect.TypeFor[sync.RWMutex](), reflect.TypeFor[sync.WaitGroup]()}

// comesBackZero reports whether t is state of this process, which a copy is right to start without.
func comesBackZero(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && (isProtobufState(t) || slices.ContainsFunc(locks, t.ConvertibleTo))
}

func isProtobufState(t reflect.Type) bool {
	return t.PkgPath() == protobufRuntime && t.Name() == "MessageState"
}

func isProtobufMessage(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && t.NumField() > 0 && isProtobufState(t.Field(0).Type)
}
