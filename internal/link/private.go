package link

import (
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// go-redis has no getter for the two things that this file reads from a client.

// hooksOf returns the hooks of client, outermost first.
func hooksOf(client *redis.Client) []redis.Hook {
	self := reflect.ValueOf(client)
	writers := valueAs[*sync.Mutex](fieldOf(self, "hooksMu"))
	if writers == nil {
		return nil
	}
	writers.Lock()
	defer writers.Unlock()
	return valueAs[[]redis.Hook](fieldOf(atomicTarget(fieldOf(self, "state")), "slice"))
}

// hooksReadable reports whether hooksOf works on the go-redis that this program was built with.
// Going on without a user's hooks could mean dialling past a tunnel.
var hooksReadable = sync.OnceValue(func() bool {
	client := redis.NewClient(connectionOptions(&redis.Options{}))
	defer client.Close()
	client.AddHook(noHook{})
	return len(hooksOf(client)) == 1
})

// closedFlag returns what is set when client is closed. If that is not found, it never is.
func closedFlag(client *redis.Client) *atomic.Bool {
	if flag := valueAs[*atomic.Bool](fieldOf(reflect.ValueOf(client), "apClosed")); flag != nil {
		return flag
	}
	return new(atomic.Bool)
}

// fieldOf returns a field, exported or not, of the struct that pointer points to, or the zero Value.
func fieldOf(pointer reflect.Value, name string) reflect.Value {
	if pointer.Kind() != reflect.Pointer || pointer.Elem().Kind() != reflect.Struct {
		return reflect.Value{}
	}
	field := pointer.Elem().FieldByName(name)
	if !field.IsValid() {
		return field
	}
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// atomicTarget returns the *T in a *atomic.Pointer[T], or the zero Value. Calling Load through
// reflection would stop the linker from dropping unused methods.
func atomicTarget(holder reflect.Value) reflect.Value {
	target := fieldOf(holder, "v")
	if target.Kind() != reflect.UnsafePointer {
		return reflect.Value{}
	}
	marker := holder.Elem().Type().Field(0).Type // [0]*T
	if marker.Kind() != reflect.Array || marker.Elem().Kind() != reflect.Pointer {
		return reflect.Value{}
	}
	return reflect.NewAt(marker.Elem().Elem(), target.UnsafePointer())
}

func valueAs[T any](v reflect.Value) (value T) {
	if v.IsValid() {
		value, _ = reflect.TypeAssert[T](v)
	}
	return value
}

type noHook struct{}

func (noHook) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (noHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }
func (noHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}
