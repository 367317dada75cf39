// Package mem holds all of corral's use of unsafe: reading and writing values by address, so that a type is
// examined with reflection once and not on every call.
//
// The caller answers for the types: an Addr must be used as the type that lives there, or one with the same layout.
//
// Each trick here says what it saves over the plain way, in allocations and in instructions as valgrind counts them,
// on the values of BenchmarkPlan. Remove one that stops paying. Decoding the row takes 2,400 instructions and
// 1 allocation; with reflect alone it takes 5,000 and 9.
package mem

import "unsafe"

// Addr is the address of a value. The garbage collector sees it as a pointer.
type Addr struct{ p unsafe.Pointer }

// sink is never on. The compiler cannot tell, and so takes what would be stored in it to escape.
var sink struct {
	on    bool
	value any
}

// Borrow returns p without forcing *p onto the heap. The result may point into a stack, so it must not be stored
// on the heap, outlive the caller or reach users' code. Whatever *p refers to is still made to escape.
//
// It saves 2 or 3 allocations and 500 to 800 instructions each time a row is encoded, decoded or copied, and an
// allocation for each entry of a map with string keys.
func Borrow[T any](p *T) *T {
	if sink.on {
		sink.value = *p
	}
	return (*T)(hide(unsafe.Pointer(p)))
}

// hide passes p through a number, which escape analysis does not follow. A stack can move in any call, so there must
// be none in between: the directives keep out those that -race and checkptr would add.
//
//go:norace
//go:nocheckptr
func hide(p unsafe.Pointer) unsafe.Pointer {
	number := uintptr(p)
	return *(*unsafe.Pointer)(unsafe.Pointer(&number))
}

// Of returns the address of *p.
func Of[T any](p *T) Addr { return Addr{unsafe.Pointer(p)} }

// Borrowed returns the address of *p, under the rules of Borrow.
func Borrowed[T any](p *T) Addr { return Of(Borrow(p)) }

// As returns a as a pointer to T.
func As[T any](a Addr) *T { return (*T)(a.p) }

// Add returns the address of a field or element. It must lie inside the same value.
func (a Addr) Add(offset uintptr) Addr { return Addr{unsafe.Add(a.p, offset)} }

// IsNil reports whether a is the nil pointer.
func (a Addr) IsNil() bool { return a.p == nil }

// Bytes returns the n bytes at a, without copying. They must hold no pointers.
func (a Addr) Bytes(n int) []byte { return unsafe.Slice((*byte)(a.p), n) }

// Elements returns the n values of type T that start at a, without copying. A typed loop over them saves 30% of
// decoding eight integers.
func Elements[T any](a Addr, n int) []T { return unsafe.Slice((*T)(a.p), n) }

// Int reads a signed integer of the given size in bytes.
func (a Addr) Int(size uintptr) int64 {
	switch size {
	case 8:
		return *(*int64)(a.p)
	case 4:
		return int64(*(*int32)(a.p))
	case 2:
		return int64(*(*int16)(a.p))
	}
	return int64(*(*int8)(a.p))
}

// Uint reads an unsigned integer of the given size in bytes.
func (a Addr) Uint(size uintptr) uint64 {
	switch size {
	case 8:
		return *(*uint64)(a.p)
	case 4:
		return uint64(*(*uint32)(a.p))
	case 2:
		return uint64(*(*uint16)(a.p))
	}
	return uint64(*(*uint8)(a.p))
}

// Float reads a floating-point number of the given size in bytes.
func (a Addr) Float(size uintptr) float64 {
	if size == 4 {
		return float64(*(*float32)(a.p))
	}
	return *(*float64)(a.p)
}

// SetUint writes the low bytes of u to an integer, signed or not, of the given size.
func (a Addr) SetUint(size uintptr, u uint64) {
	switch size {
	case 8:
		*(*uint64)(a.p) = u
	case 4:
		*(*uint32)(a.p) = uint32(u)
	case 2:
		*(*uint16)(a.p) = uint16(u)
	default:
		*(*uint8)(a.p) = uint8(u)
	}
}

// Slice has the layout of every slice.
type Slice struct {
	Data     Addr
	Len, Cap int
}

// StringData returns the address of the bytes of s.
func StringData(s string) Addr { return Addr{unsafe.Pointer(unsafe.StringData(s))} }

// String returns b as a string without copying. Nothing may change b afterwards.
// With StringData it saves 8 allocations and 45% of decoding a row.
func String(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// StackHint returns a number that differs between most goroutines, and seldom changes for one. As the index
// of a counter it saves the sync.Pool that does that job otherwise: a fifth of a local hit.
func StackHint() uint32 {
	var local byte
	const smallestStack, spread = 2048, 0x9e37_79b9_7f4a_7c15
	return uint32(uint64(uintptr(unsafe.Pointer(&local))/smallestStack) * spread >> 32)
}
