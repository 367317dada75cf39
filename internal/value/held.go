package value

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// ErrUnknownType reports sound data that this process cannot decode yet. Go cannot find a type by its name, so a
// process learns the types that an any holds by encoding them.
var ErrUnknownType = errors.New("an any holds a type that this process has not met")

// typesByTag has the types that this process has learned, for all plans.
var typesByTag sync.Map

// heldTypes compiles the types that a plan meets inside an any.
type heldTypes struct {
	codecs Codecs
	kinds  sync.Map // by reflect.Type
}

func (h *heldTypes) kindOf(t reflect.Type) *dynamicKind {
	listed := kindsByType[t]
	if listed != nil && len(h.codecs) == 0 {
		return listed
	}
	kind, known := h.kinds.Load(t)
	if !known {
		kind, _ = h.kinds.LoadOrStore(t, h.learn(t, listed))
	}
	return kind.(*dynamicKind)
}

// kindByTag returns nil unless the tag is that of a learned type which can be carried.
func (h *heldTypes) kindByTag(tag uint64) *dynamicKind {
	t, known := typesByTag.Load(tag)
	if !known {
		return nil
	}
	if kind := h.kindOf(t.(reflect.Type)); kind.learned {
		return kind
	}
	return nil
}

func (h *heldTypes) learn(t reflect.Type, listed *dynamicKind) *dynamicKind {
	c := compiler{codecs: h.codecs}
	n, err := c.compile(t)
	if err != nil {
		return &dynamicKind{err: fmt.Errorf("an any holds a %v: %w", t, err)}
	}
	if listed != nil && len(c.beyondShape) == 0 { // no codec serves a part of it
		return listed
	}
	tag := mix(xxhash.Sum64String(fullName(t)), shapeOf(t, false))
	if first, _ := typesByTag.LoadOrStore(tag, t); first != t {
		return &dynamicKind{err: fmt.Errorf("an any holds a %v, and another type has the same name: rename one of them", t)}
	}
	return &dynamicKind{node: n, tag: tag, learned: true, fingerprint: mix(0, c.beyondShape...)}
}

// introduceCodecTypes learns the types that codecs name, and returns their fingerprints.
func (h *heldTypes) introduceCodecTypes() (fingerprints []uint64) {
	for _, codec := range h.codecs {
		if codec.Takes.Kind() == reflect.Pointer {
			h.kindOf(codec.Takes.Elem())
			fingerprints = append(fingerprints, h.kindOf(codec.Takes).fingerprint)
		}
	}
	slices.Sort(fingerprints) // the order of options makes no difference
	return slices.Compact(fingerprints)
}

// fullName is t's name with the whole paths of packages.
func fullName(t reflect.Type) string {
	name := t.PkgPath() + " " + t.String()
	if t.Name() != "" {
		return name
	}
	switch t.Kind() {
	case reflect.Map:
		return name + fullName(t.Key()) + fullName(t.Elem())
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return name + fullName(t.Elem())
	default:
		return name
	}
}
