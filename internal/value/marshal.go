package value

import (
	"encoding"
	"encoding/gob"
	"errors"
	"fmt"
	"net/url"
	"reflect"

	"github.com/tinylib/msgp/msgp"

	"github.com/corral/corral/internal/tasks"
	"github.com/corral/corral/internal/value/mem"
)

type method = reflect.Method

// The methods by which a key can encode itself.
var (
	MarshalText = methodOf[encoding.TextMarshaler](func(t reflect.Type) (method, bool) { return t.MethodByName("MarshalText") })
	AppendText  = methodOf[encoding.TextAppender](func(t reflect.Type) (method, bool) { return t.MethodByName("AppendText") })
)

// marshaler is a pair of methods by which a type with hidden state writes and reads itself.
type marshaler struct {
	name        string
	write, read Method
	marshal     func(pointer any) ([]byte, error)
	unmarshal   func(pointer any, data []byte) error
}

func pair[W, R any](name string, marshal func(W) ([]byte, error), unmarshal func(R, []byte) error,
	findWrite, findRead func(reflect.Type) (method, bool),
) *marshaler {
	return &marshaler{
		name: name, write: methodOf[W](findWrite), read: methodOf[R](findRead),
		marshal:   func(pointer any) ([]byte, error) { return marshal(pointer.(W)) },
		unmarshal: func(pointer any, data []byte) error { return unmarshal(pointer.(R), data) },
	}
}

// marshalers puts text last, since it tends to lose the most: a decimal's exponent, a big.Float's precision.
var marshalers = []*marshaler{
	pair("binary", encoding.BinaryMarshaler.MarshalBinary, encoding.BinaryUnmarshaler.UnmarshalBinary,
		func(t reflect.Type) (method, bool) { return t.MethodByName("MarshalBinary") },
		func(t reflect.Type) (method, bool) { return t.MethodByName("UnmarshalBinary") }),
	pair("gob", gob.GobEncoder.GobEncode, gob.GobDecoder.GobDecode,
		func(t reflect.Type) (method, bool) { return t.MethodByName("GobEncode") },
		func(t reflect.Type) (method, bool) { return t.MethodByName("GobDecode") }),
	pair("text", encoding.TextMarshaler.MarshalText, encoding.TextUnmarshaler.UnmarshalText,
		MarshalText.find,
		func(t reflect.Type) (method, bool) { return t.MethodByName("UnmarshalText") }),
}

// userinfo lets a url.URL be walked field by field. Its own marshaler prints and parses it, which changes some URLs.
var userinfo = pair("userinfo", marshalUserinfo, unmarshalUserinfo, nil, nil)

func marshalUserinfo(u *url.Userinfo) ([]byte, error) {
	data := msgp.AppendString(nil, u.Username())
	if password, set := u.Password(); set {
		data = msgp.AppendString(data, password)
	}
	return data, nil
}

func unmarshalUserinfo(u *url.Userinfo, data []byte) error {
	name, data, err := msgp.ReadStringBytes(data)
	if err != nil || len(data) == 0 {
		*u = *url.User(name)
		return err
	}
	password, data, err := msgp.ReadStringBytes(data)
	if len(data) > 0 {
		return errors.Join(err, errTrailing)
	}
	*u = *url.UserPassword(name, password)
	return err
}

func marshalerOf(t reflect.Type) *marshaler {
	if t == reflect.TypeFor[url.Userinfo]() {
		return userinfo
	}
	for _, m := range marshalers {
		if m.write.DeclaredBy(t) && m.read.DeclaredBy(t) {
			return m
		}
	}
	return nil
}

// marshal returns bytes that may still belong to the value. The method is called on a copy, because a may be borrowed.
func (n *node) marshal(a mem.Addr) (data []byte, err error) {
	pointer := n.mem.Pointer(n.mem.Clone(a))
	err = tasks.Protect(func() (err error) {
		data, err = n.marshaler.marshal(pointer)
		return err
	})
	if err != nil {
		return nil, n.explain("marshal", err)
	}
	return data, nil
}

// unmarshal replaces the value at a. The method gets its own copy of data, which it may keep or change.
func (n *node) unmarshal(a mem.Addr, data []byte) error {
	fresh, private := n.mem.New(), append([]byte{}, data...)
	if err := tasks.Protect(func() error { return n.marshaler.unmarshal(n.mem.Pointer(fresh), private) }); err != nil {
		return n.explain("unmarshal", err)
	}
	n.mem.Assign(a, fresh)
	return nil
}

// explain describes a marshaler's error. Of a panic it keeps only the text: a PanicError would fail the read, whereas a
// value that cannot be encoded is still returned.
func (n *node) explain(action string, err error) error {
	if _, crashed := errors.AsType[*tasks.PanicError](err); crashed {
		err = errors.New(err.Error())
	}
	return fmt.Errorf("%s %v: %w", action, n.typ, err)
}

// isZero spares marshalers the zero value, which many reject or turn into something else.
func (n *node) isZero(a mem.Addr) bool { return n.mem.Value(a).IsZero() }
