package value_test

import (
	"math/rand/v2"
	"reflect"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/corral/corral/internal/value/mem"
)

// generate returns the same value, in fresh memory, for the same seed.
func generate(seed uint64) (v everything) {
	randomize(rand.New(rand.NewPCG(seed, 0)), reflect.ValueOf(&v).Elem(), 5)
	return v
}

var heldTypes = []reflect.Type{
	reflect.TypeFor[string](), reflect.TypeFor[int](), reflect.TypeFor[float64](), reflect.TypeFor[bool](),
	reflect.TypeFor[uint8](), reflect.TypeFor[time.Time](), reflect.TypeFor[money](), reflect.TypeFor[status](),
	// Those from here on cannot be map keys.
	reflect.TypeFor[[]any](), reflect.TypeFor[map[string]any](), reflect.TypeFor[[]byte](), reflect.TypeFor[[]string](),
	reflect.TypeFor[*private](), reflect.TypeFor[line](), reflect.TypeFor[[]money](), reflect.TypeFor[[1]*int](),
	reflect.TypeFor[struct{ m map[int]any }](), reflect.TypeFor[struct{}](),
}

const comparableHeldTypes = 8

func randomValue(r *rand.Rand, t reflect.Type, depth int) reflect.Value {
	v := reflect.New(t).Elem()
	randomize(r, v, depth)
	return v
}

func randomize(r *rand.Rand, v reflect.Value, depth int) {
	t, bits := v.Type(), r.Uint64()>>r.IntN(64)
	switch kind := v.Kind(); {
	case t == reflect.TypeFor[time.Time]():
		v.Set(reflect.ValueOf(time.Unix(int64(int32(bits)), r.Int64N(1e9)).UTC()))
	case t == reflect.TypeFor[labels]():
		v.Set(reflect.ValueOf(labels{map[string]bool{"label": true}}))
	case t == reflect.TypeFor[sync.Mutex]():
	case t == reflect.TypeFor[*time.Location]():
		v.Set(reflect.ValueOf([]*time.Location{nil, time.UTC, time.Local}[r.IntN(3)]))
	case t == reflect.TypeFor[atomic.Pointer[row]](): // DeepEqual would compare addresses
	case v.CanInt():
		v.SetInt(int64(bits) * (1 - 2*r.Int64N(2)))
	case v.CanUint():
		v.SetUint(bits)
	case v.CanFloat():
		v.SetFloat(r.NormFloat64())
	case v.CanComplex():
		v.SetComplex(complex(r.NormFloat64(), r.NormFloat64()))
	case kind == reflect.Bool:
		v.SetBool(bits&1 == 1)
	case kind == reflect.String:
		v.SetString(strings.Repeat(string([]byte{byte(bits), byte(bits >> 8)}), r.IntN(1<<r.IntN(10))))
	case kind == reflect.Struct:
		for i := range v.NumField() {
			randomize(r, mem.Field(v, i), depth)
		}
	case kind == reflect.Array:
		for i := range v.Len() {
			randomize(r, v.Index(i), depth)
		}
	case depth > 0 && r.IntN(5) > 0:
		randomizeReference(r, v, depth-1)
	}
}

func randomizeReference(r *rand.Rand, v reflect.Value, depth int) {
	switch t := v.Type(); v.Kind() {
	case reflect.Pointer:
		v.Set(randomValue(r, t.Elem(), depth).Addr())
	case reflect.Interface:
		v.Set(randomValue(r, heldTypes[r.IntN(len(heldTypes))], depth))
	case reflect.Slice:
		v.Set(reflect.MakeSlice(t, 0, 0))
		for range r.IntN(4) {
			v.Set(reflect.Append(v, randomValue(r, t.Elem(), depth)))
		}
	default:
		v.Set(reflect.MakeMap(t))
		for range r.IntN(4) {
			key := t.Key()
			if key.Kind() == reflect.Interface {
				key = heldTypes[r.IntN(comparableHeldTypes)]
			}
			v.SetMapIndex(randomValue(r, key, depth), randomValue(r, t.Elem(), depth))
		}
	}
}

// wreck overwrites everything that can be reached from v.
func wreck(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if v.Type() != reflect.TypeFor[*time.Location]() {
			wreck(v.Elem())
		}
	case reflect.Interface:
		wreck(v.Elem())
	case reflect.Struct:
		fields := reflect.New(v.Type()).Elem() // v may not be addressable
		fields.Set(v)
		for i := range v.NumField() {
			wreck(mem.Field(fields, i))
		}
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			wreck(v.Index(i))
		}
	case reflect.Map:
		for _, elem := range v.Seq2() {
			wreck(elem)
		}
		v.Clear()
	default:
	}
	if v.CanSet() {
		v.SetZero()
	}
}

func TestRandomValuesAreEqualAndPrivate(t *testing.T) {
	plan := planOf[everything](t)
	for seed := range uint64(200) {
		original, want := generate(seed), generate(seed)
		data := encoded(t, plan, original)
		before := strings.Clone(data)
		decoded, decodeErr := decodeWith(plan, data)
		copied, copyErr := copyWith(plan, &original)
		if decodeErr != nil || copyErr != nil || !reflect.DeepEqual(decoded, want) || !reflect.DeepEqual(copied, want) {
			t.Fatalf("seed %d: the value changed (errors: %v, %v)", seed, decodeErr, copyErr)
		}
		wreck(reflect.ValueOf(&decoded))
		wreck(reflect.ValueOf(&copied))
		if !reflect.DeepEqual(original, want) || data != before {
			t.Fatalf("seed %d: changing a result changed its source", seed)
		}
	}
}

func TestEveryTruncationIsRejected(t *testing.T) {
	plan := planOf[everything](t)
	data := encoded(t, plan, generate(1))
	for n := 0; n < len(data); n += 1 + n/256 {
		if _, err := decodeWith(plan, data[:n]); err == nil {
			t.Fatalf("the first %d of %d bytes decoded", n, len(data))
		}
	}
}

// Each round starts on a new, small stack, which moves while the walk holds addresses in it.
func TestValuesSurviveCollectionAndMovingStacks(t *testing.T) {
	plan := planOf[everything](t)
	for seed := range uint64(20) {
		shared := generate(seed)
		results := make([]everything, 4)
		var group sync.WaitGroup
		group.Go(runtime.GC)
		for i := range results {
			group.Go(func() {
				copied, _ := copyWith(plan, &shared)
				data, _ := plan.Append(nil, &copied)
				results[i], _ = decodeWith(plan, string(data))
			})
		}
		group.Wait()
		runtime.GC()
		want := generate(seed)
		for _, got := range results {
			if !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: the value changed", seed)
			}
		}
	}
}

// Whatever Decode accepts must be fit to encode, decode and copy again.
func FuzzDecode(f *testing.F) {
	all, loose := planOf[everything](f), planOf[any](f)
	for seed := range uint64(4) {
		v := generate(seed)
		f.Add(encoded(f, all, v))
		f.Add(encoded(f, loose, any(v.Loose)))
		f.Add(encoded(f, loose, any(v.private)))
	}
	f.Add(encoded(f, all, everything{}))
	f.Add(encoded(f, loose, any([]any{time.Unix(1, 1).In(time.FixedZone("X", 60)), time.Unix(1, 1), sampleDocument().Extra})))
	f.Fuzz(func(t *testing.T, data string) {
		if v, err := decodeWith(all, data); err == nil {
			carriedBy(t, all, v)
		}
		if v, err := decodeWith(loose, data); err == nil {
			carriedBy(t, loose, v)
		}
	})
}
