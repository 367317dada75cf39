package corralbinlog

import (
	"context"
	"maps"
	"reflect"
	"slices"
)

// keyOverhead is what a key costs beside its own bytes.
const keyOverhead = 72

// keySet holds keys or tags of one rule. It hides their type, so that those of many rules can be held together.
type keySet interface {
	// add takes the keys that the rule makes of an input of size bytes. It runs the user's function.
	add(input reflect.Value, size int)
	// merge takes another set of the same rule.
	merge(other keySet)
	count() int
	bytes() int
	invalidate(ctx context.Context) error
}

type typedSet[C any, K comparable] struct {
	compute func(C) []K
	send    func(context.Context, ...K) error
	sizes   map[K]int
	size    int
}

func (s *typedSet[C, K]) add(input reflect.Value, size int) {
	for _, key := range s.compute(*input.Addr().Interface().(*C)) {
		// A computed key may be longer than its input, or keep all of it in memory.
		text, _ := any(key).(string)
		s.put(key, max(size, len(text))+keyOverhead)
	}
}

func (s *typedSet[C, K]) put(key K, size int) {
	before := len(s.sizes)
	s.sizes[key] = size
	if len(s.sizes) > before {
		s.size += size
	}
}

func (s *typedSet[C, K]) merge(other keySet) {
	for key, size := range other.(*typedSet[C, K]).sizes {
		s.put(key, size)
	}
}

func (s *typedSet[C, K]) count() int { return len(s.sizes) }
func (s *typedSet[C, K]) bytes() int { return s.size }

func (s *typedSet[C, K]) invalidate(ctx context.Context) error {
	return s.send(ctx, slices.AppendSeq(make([]K, 0, len(s.sizes)), maps.Keys(s.sizes))...)
}
