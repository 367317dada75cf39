package keytext

import (
	"fmt"
	"reflect"

	"github.com/corral/corral/internal/value"
	"github.com/corral/corral/internal/value/mem"
)

// form says how a type is encoded. Those from formString on can contain the separator.
type form uint8

const (
	formNone form = iota
	formFields
	formInt
	formUint
	formBool
	formBytes
	formString
	formTime
	formAppender
	formMarshaler
)

// part is a whole key, or one field of it.
type part struct {
	form         form
	offset, size uintptr
	mem          *mem.Type
}

// formOf prefers a plain kind's value to its methods, which may give two values one text.
func formOf(t reflect.Type) form {
	zero := reflect.Zero(t)
	switch kind := t.Kind(); {
	case zero.CanInt():
		return formInt
	case zero.CanUint():
		return formUint
	case kind == reflect.Bool:
		return formBool
	case kind == reflect.String:
		return formString
	case kind == reflect.Array && t.Elem().Kind() == reflect.Uint8:
		return formBytes
	case value.IsTime(t):
		return formTime
	case value.AppendText.DeclaredBy(t):
		return formAppender
	case value.MarshalText.DeclaredBy(t):
		return formMarshaler
	case kind == reflect.Struct:
		return formFields
	}
	return formNone
}

func rootName(t reflect.Type) string {
	if t.Name() == "" {
		return "key"
	}
	return t.Name()
}

func appendParts(parts []part, t reflect.Type, offset uintptr, path string) ([]part, error) {
	switch form := formOf(t); form {
	case formNone:
		return nil, fmt.Errorf("%s (%v) has no default encoding: use strings, integers, bools, byte arrays, "+
			"text marshalers and structs of those, or encode the key with corral.WithKeyFunc", path, t)
	case formFields:
		for f := range t.Fields() {
			if !value.HoldsData(&f) {
				continue
			}
			var err error
			parts, err = appendParts(parts, f.Type, offset+f.Offset, path+"."+f.Name)
			if err != nil {
				return nil, err
			}
		}
		return parts, nil
	default:
		return append(parts, part{form, offset, t.Size(), mem.TypeOf(t)}), nil
	}
}

// checkSelfContained refuses references: a Loader keeps keys, and uses them after the caller has moved on.
func checkSelfContained(t reflect.Type, path string) error {
	switch t.Kind() {
	case reflect.Pointer, reflect.UnsafePointer, reflect.Interface, reflect.Chan:
		return fmt.Errorf("%s (%v) is a pointer, interface or channel, so the key could change while it is in use, "+
			"even with corral.WithKeyFunc: hold the value itself", path, t)
	case reflect.Array:
		return checkSelfContained(t.Elem(), path+"[]")
	case reflect.Struct:
		if formOf(t) != formFields {
			return nil
		}
		for f := range t.Fields() {
			if err := checkSelfContained(f.Type, path+"."+f.Name); err != nil && value.HoldsData(&f) {
				return err
			}
		}
	default:
	}
	return nil
}
