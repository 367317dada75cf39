package fingerprint

import (
	"fmt"
	"reflect"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/internal/value"
	"github.com/corral/corral/internal/value/mem"
)

// Samples are part of stored shapes: a change to them makes every entry of a user's codec load once more.
const (
	zeroSample  = 0
	onesSample  = 1 // every number is 1, which most enumerations accept
	sampleCount = 4

	maxParts    = 500 // of one sample
	maxElements = 4   // that are set in an array
)

// sample returns a pointer to a made-up value of type t, with as many parts set as marshal accepts.
func sample(t reflect.Type, number int, marshal Marshal) any {
	if number == zeroSample {
		return reflect.New(t).Interface()
	}
	build := func(check func(pointer any) bool) any {
		root := reflect.New(t)
		s := sampler{
			ones: number == onesSample, open: map[reflect.Type]bool{},
			accepted: func() bool { return check(root.Interface()) },
		}
		s.fill(root.Elem(), fmt.Sprint(number))
		return root.Interface()
	}
	accepts := func(pointer any) bool {
		_, ok := marshal.try(pointer)
		return ok
	}
	if whole := build(func(any) bool { return true }); accepts(whole) {
		return whole
	}
	return build(accepts) // one invalid field must not hide how the others are encoded
}

type sampler struct {
	ones     bool
	accepted func() bool           // whether the sample can be encoded as it stands
	open     map[reflect.Type]bool // the types being filled, so that recursion ends
	parts    int
}

// fill sets v to something that depends only on its type and its path.
func (s *sampler) fill(v reflect.Value, path string) {
	t := v.Type()
	if s.open[t] || s.parts >= maxParts {
		return
	}
	s.open[t] = true
	defer delete(s.open, t)
	switch {
	case t.Kind() == reflect.Struct && !value.IsTime(t):
		s.fillFields(v, path)
	case t.Kind() == reflect.Array:
		for i := range min(v.Len(), maxElements) {
			s.fill(v.Index(i), fmt.Sprint(path, ".", i))
		}
	default:
		s.parts++
		s.set(v, path)
		if !s.accepted() {
			v.SetZero()
		}
	}
}

func (s *sampler) fillFields(v reflect.Value, path string) {
	for i := range v.NumField() {
		f := v.Type().Field(i)
		if value.HoldsData(&f) && (f.IsExported() || !value.Internal(v.Type())) {
			s.fill(mem.Field(v, i), path+"."+f.Name)
		}
	}
}

func (s *sampler) set(v reflect.Value, path string) {
	// A number fits every type, and is harmless as an exponent or a length.
	number := 2 + xxhash.Sum64String(path)%126
	text := fmt.Sprintf("Sample <é> %d", number)
	if s.ones {
		number, text = 1, "1"
	}
	switch t, kind := v.Type(), v.Kind(); {
	case v.CanInt():
		v.SetInt(int64(number))
	case v.CanUint():
		v.SetUint(number)
	case v.CanFloat():
		v.SetFloat(float64(number) + 0.123456789)
	case v.CanComplex():
		v.SetComplex(complex(float64(number), 0.5))
	case kind == reflect.Bool:
		v.SetBool(number%2 == 1)
	case kind == reflect.String:
		v.SetString(text)
	case value.IsTime(t):
		v.Set(reflect.ValueOf(time.Unix(1e9+int64(number), 123456789).UTC()).Convert(t))
	case kind == reflect.Interface && t.NumMethod() == 0:
		v.Set(reflect.ValueOf(float64(number)))
	case kind == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		s.fill(v.Elem(), path)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		s.fill(v.Index(0), path)
	case kind == reflect.Map: // one entry, which has no order
		key, elem := reflect.New(t.Key()).Elem(), reflect.New(t.Elem()).Elem()
		s.fill(key, path+".key")
		s.fill(elem, path)
		v.Set(reflect.MakeMap(t))
		v.SetMapIndex(key, elem)
	}
}
