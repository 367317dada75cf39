// Package heap estimates how much memory values keep alive. Where it cannot be exact, it errs on the high side.
package heap

import (
	"math/bits"
	"reflect"
	"slices"
	"sync"
)

// The layout of Go's allocator. The tests compare what follows from it with the real heap.
const (
	tinyBlock    = 16 // smaller objects share a block, which any one of them keeps alive
	largestClass = 32 << 10
	pageSize     = 8 << 10
	headerFrom   = 512 // a larger object with pointers has a header
	headerSize   = 8
)

// sizeClasses finds the allocator's classes from the capacities that it gives to slices.
var sizeClasses = sync.OnceValue(func() (classes []int) {
	for size := tinyBlock; size <= largestClass; size++ {
		size = cap(slices.Grow([]byte(nil), size))
		classes = append(classes, size)
	}
	return classes
})

// Bytes returns what an allocation of that size takes, if it holds no pointers.
func Bytes(size int) int {
	if size == 0 {
		return 0
	}
	classes := sizeClasses()
	if i, _ := slices.BinarySearch(classes, size); i < len(classes) {
		return classes[i]
	}
	return roundUp(size, pageSize)
}

// Object returns what an allocation of that size takes, if it may hold pointers.
func Object(size int) int {
	if size > headerFrom && size < largestClass {
		size += headerSize
	}
	return Bytes(size)
}

// Array returns what an allocation of count values of type elem takes.
func Array(elem reflect.Type, count int) int {
	size := count * int(elem.Size())
	if size > headerFrom && !HasPointers(elem) {
		return Bytes(size)
	}
	return Object(size)
}

// HasPointers reports whether a value of type t can refer to other memory.
func HasPointers(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return t.Len() > 0 && HasPointers(t.Elem())
	case reflect.Struct:
		for i := range t.NumField() {
			if HasPointers(t.Field(i).Type) {
				return true
			}
		}
		return false
	default:
		return t.Kind() > reflect.Complex128
	}
}

// A Go map is a header and tables of groups. A group is eight slots and a control byte for each.
const (
	mapHeader   = 48
	tableHeader = 32 + 8 // with its place in the directory
	groupSlots  = 8
	tableSlots  = 1024
	largestSlot = 128 // a larger key or element is allocated by itself
	pointerSize = 8
)

// Map returns what a map of type t takes with count entries, apart from what those refer to.
func Map(t reflect.Type, count int) int {
	if count == 0 {
		return mapHeader
	}
	total, slot, align := mapHeader, 0, 1
	for _, part := range [...]reflect.Type{t.Key(), t.Elem()} {
		size, partAlign := int(part.Size()), part.Align()
		if size > largestSlot {
			total += count * Object(size)
			size, partAlign = pointerSize, pointerSize
		}
		slot, align = roundUp(slot, partAlign)+max(size, 1), max(align, partAlign)
	}
	slot = roundUp(slot, align) + 1
	if count <= groupSlots {
		return total + Object(groupSlots*slot)
	}
	slots := (count*8 + 6) / 7 // a table is at most seven eighths full
	if slots > tableSlots {
		slots += slots / 12 // tables fill unevenly, and the fullest split early
	}
	slots = 1 << bits.Len(uint(slots-1))
	tables := max(1, slots/tableSlots)
	return total + tables*(tableHeader+Object(slots/tables*slot))
}

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }
