package mem

import (
	"reflect"
	"unsafe"
)

// iface has the layout of an empty interface. For a map or pointer, data is the value; otherwise it points to it.
type iface struct{ typ, data unsafe.Pointer }

func words(v *any) *iface { return (*iface)(unsafe.Pointer(v)) }

func typeWord(t reflect.Type) unsafe.Pointer {
	zero := reflect.Zero(t).Interface()
	return words(&zero).typ
}

// layout names a type that the garbage collector cannot tell from the real one, and that needs no reflection.
// It saves half of the instructions of copying a row, a short slice or a struct of pointers.
type layout uint8

const (
	likeNothing layout = iota
	likeByte
	likeWord
	likeString
)

// Type allocates and copies values of one type.
type Type struct {
	typ                  reflect.Type
	self, pointer, slice unsafe.Pointer // the runtime's descriptions of T, *T and *[]T
	layout               layout
	direct               bool
}

// TypeOf prepares t.
func TypeOf(t reflect.Type) *Type {
	prepared := &Type{
		typ:     t,
		pointer: typeWord(reflect.PointerTo(t)),
		slice:   typeWord(reflect.PointerTo(reflect.SliceOf(t))),
	}
	if t.Kind() != reflect.Interface {
		zero := reflect.Zero(t).Interface()
		prepared.self, prepared.direct = words(&zero).typ, words(&zero).data == nil
	}
	switch t.Kind() {
	case reflect.Bool, reflect.Int8, reflect.Uint8:
		prepared.layout = likeByte
	case reflect.Int, reflect.Int64, reflect.Uint, reflect.Uint64, reflect.Float64:
		if t.Size() == 8 {
			prepared.layout = likeWord
		}
	case reflect.String:
		prepared.layout = likeString
	default:
	}
	return prepared
}

func pack(typ, data unsafe.Pointer) (v any) {
	*words(&v) = iface{typ, data}
	return v
}

// Pointer returns a as a *T in an interface. reflect.NewAt looks *T up on each call, which adds 12% to copying the
// nested value and 15% to a call of a marshaler.
func (t *Type) Pointer(a Addr) any { return pack(t.pointer, a.p) }

// Value returns the settable value at a.
func (t *Type) Value(a Addr) reflect.Value { return reflect.ValueOf(t.Pointer(a)).Elem() }

// Direct reports whether an interface holds the value itself, as it does a pointer or a map, and not its address.
func (t *Type) Direct() bool { return t.direct }

// Box returns an interface that holds the value at a, which must be on the heap and never change again.
// A Direct value is read out of a at once, so that address may be a borrowed one.
//
// reflect would copy the value. Box and Unbox save 2 or 3 allocations and 10 to 28% on the JSON value.
func (t *Type) Box(a Addr) any {
	if t.direct {
		return pack(t.self, *(*unsafe.Pointer)(a.p))
	}
	return pack(t.self, a.p)
}

// Unbox returns the address of the value that *v holds. It is for reading only, except that a Direct one lies in *v itself.
func (t *Type) Unbox(v *any) Addr {
	if t.direct {
		return Addr{unsafe.Pointer(&words(v).data)}
	}
	return Addr{words(v).data}
}

// New allocates a zero value.
func (t *Type) New() Addr {
	switch t.layout {
	case likeWord:
		return Addr{unsafe.Pointer(new(uint64))}
	case likeString:
		return Addr{unsafe.Pointer(new(string))}
	default:
		return Addr{reflect.New(t.typ).UnsafePointer()}
	}
}

// Clone returns a shallow copy, on the heap, of the value at a.
func (t *Type) Clone(a Addr) Addr {
	clone := t.New()
	t.Assign(clone, a)
	return clone
}

// Assign sets the value at dst to the one at src.
func (t *Type) Assign(dst, src Addr) {
	switch t.layout {
	case likeWord:
		*As[uint64](dst) = *As[uint64](src)
	case likeString:
		*As[string](dst) = *As[string](src)
	default:
		t.Value(dst).Set(t.Value(src))
	}
}

// MakeSlice allocates a slice, never nil, of n zero values.
func (t *Type) MakeSlice(n int) Slice {
	switch {
	case t.layout == likeByte || n == 0:
		return header(make([]byte, n))
	case t.layout == likeWord:
		return header(make([]uint64, n))
	case t.layout == likeString:
		return header(make([]string, n))
	}
	// Unlike reflect.MakeSlice, Grow does not allocate a header as well, which saves an allocation for each slice.
	var s Slice
	t.sliceValue(Borrow(&s)).Grow(n)
	s.Len = n
	return s
}

// CloneSlice returns a shallow copy, never nil, of s.
func (t *Type) CloneSlice(s Slice) Slice {
	switch t.layout {
	case likeByte:
		return cloneAs[byte](s)
	case likeWord:
		return cloneAs[uint64](s)
	case likeString:
		return cloneAs[string](s)
	default:
		clone := t.MakeSlice(s.Len)
		reflect.Copy(t.sliceValue(Borrow(&clone)), t.sliceValue(Borrow(&s)))
		return clone
	}
}

func (t *Type) sliceValue(s *Slice) reflect.Value {
	return reflect.ValueOf(pack(t.slice, unsafe.Pointer(s))).Elem()
}

func header[T any](s []T) Slice {
	return Slice{Addr{unsafe.Pointer(unsafe.SliceData(s))}, len(s), cap(s)}
}

func cloneAs[T any](s Slice) Slice {
	src := Elements[T](s.Data, s.Len)
	clone := make([]T, len(src))
	copy(clone, src)
	return header(clone)
}

// At returns the address of v, which must be addressable.
func At(v reflect.Value) Addr { return Addr{v.Addr().UnsafePointer()} }

// Field returns field i of the addressable struct v, settable even if it is unexported.
func Field(v reflect.Value, i int) reflect.Value {
	field := v.Field(i)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// AtomicPointer returns *T if t is an atomic.Pointer[T], or is defined from one, and otherwise nil. Such a struct
// starts with a [0]*T, and its only field with a size is the pointer.
func AtomicPointer(t reflect.Type) reflect.Type {
	if t.NumField() == 0 || t.Field(0).PkgPath != "sync/atomic" || t.Field(0).Type.Kind() != reflect.Array {
		return nil
	}
	return t.Field(0).Type.Elem()
}

// Readable returns the map m, with keys that can be looked up even if m came from an unexported field.
func Readable(m reflect.Value) reflect.Value {
	return reflect.ValueOf(pack(typeWord(m.Type()), m.UnsafePointer()))
}
