package keytext

import (
	"encoding"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/corral/corral/internal/tasks"
	"github.com/corral/corral/internal/value"
	"github.com/corral/corral/internal/value/mem"
)

// samples is enough for two swapped bools to show.
const samples = 16

// Signature returns a hash of how some sample keys are encoded, by which two processes can find out that they encode
// keys differently. It calls the key function or marshaler with made-up keys.
func (e *Encoder[K]) Signature() uint64 {
	var all []byte
	for i := range samples {
		var key K
		fill(reflect.ValueOf(&key).Elem(), strconv.Itoa(i))
		if text, err := e.Append(nil, key); err == nil {
			all = fmt.Appendf(all, "%d:%s", len(text), text)
		} else {
			all = append(all, '!') // the message may hold addresses
		}
	}
	return xxhash.Sum64(all)
}

// fill sets v to a sample that depends only on the seed, and that types with the same encoding share.
func fill(v reflect.Value, seed string) {
	hash := xxhash.Sum64String(seed)
	small := 1 + hash%127 // fits every integer type
	switch kind := v.Kind(); {
	case v.CanInt():
		v.SetInt(int64(small))
	case v.CanUint():
		v.SetUint(small)
	case v.CanFloat():
		v.SetFloat(float64(small) + 0.125)
	case kind == reflect.Bool:
		v.SetBool(hash&1 == 1)
	case kind == reflect.String:
		v.SetString(fmt.Sprintf(" Sample kEY %d ", hash%100_000))
	case kind == reflect.Array:
		for i := range min(v.Len(), MaxLen) {
			fill(v.Index(i), seed+"."+strconv.Itoa(i))
		}
	case value.IsTime(v.Type()):
		instant := time.Unix(int64(hash>>33), int64(small)).In(time.FixedZone("", 3600))
		v.Set(reflect.ValueOf(instant).Convert(v.Type()))
	case kind == reflect.Struct && (formOf(v.Type()) == formFields || !parseSample(v, small)):
		fillFields(v, seed)
	}
}

func fillFields(v reflect.Value, seed string) {
	base := mem.At(v)
	for f := range v.Type().Fields() {
		if !value.HoldsData(&f) {
			continue
		}
		fieldSeed := seed
		if !f.Anonymous || formOf(f.Type) != formFields {
			fieldSeed += "." + strings.ToLower(f.Name)
		}
		fill(mem.TypeOf(f.Type).Value(base.Add(f.Offset)), fieldSeed) // reflect will not set an unexported field
	}
}

// parseSample fills a marshaler, such as an address or a decimal, whose fields are only valid if it sets them itself.
func parseSample(v reflect.Value, n uint64) (parsed bool) {
	_ = tasks.Protect(func() error { // a parser that panics has not parsed
		for _, format := range []string{"%d", "192.0.2.%d", "192.0.2.%d:80", "192.0.2.%d/32"} {
			fresh := reflect.New(v.Type())
			parser, ok := fresh.Interface().(encoding.TextUnmarshaler)
			if ok && parser.UnmarshalText(fmt.Appendf(nil, format, n)) == nil {
				v.Set(fresh.Elem())
				parsed = true
				break
			}
		}
		return nil
	})
	return parsed
}
