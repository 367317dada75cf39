package keytext

import (
	"errors"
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
	formElements
	formComplex
	formFloat
	formInt
	formUint
	formBool
	formBytes
	formString
	formTime
	formAppender
	formMarshaler
)

// joined reports whether the form consists of several parts.
func (f form) joined() bool { return f == formFields || f == formElements || f == formComplex }

// part is a whole key, or one field or element of it.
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
	case kind == reflect.Array:
		return formElements
	case zero.CanFloat():
		return formFloat
	case zero.CanComplex():
		return formComplex
	}
	return formNone
}

func rootName(t reflect.Type) string {
	if t.Name() == "" {
		return "key"
	}
	return t.Name()
}

// appendParts takes a type that is self-contained. It stops early once there are too many parts for any text.
func appendParts(parts []part, t reflect.Type, offset uintptr) []part {
	switch form := formOf(t); form {
	case formFields:
		for f := range t.Fields() {
			if value.HoldsData(&f) {
				parts = appendParts(parts, f.Type, offset+f.Offset)
			}
		}
	case formElements:
		for at := uintptr(0); at < t.Size() && len(parts) <= maxParts; at += t.Elem().Size() {
			parts = appendParts(parts, t.Elem(), offset+at)
		}
	case formComplex:
		half := t.Size() / 2
		parts = append(parts, part{formFloat, offset, half, nil}, part{formFloat, offset + half, half, nil})
	default:
		parts = append(parts, part{form, offset, t.Size(), mem.TypeOf(t)})
	}
	return parts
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
		var faults []error
		for f := range t.Fields() {
			if value.HoldsData(&f) {
				faults = append(faults, checkSelfContained(f.Type, path+"."+f.Name))
			}
		}
		return errors.Join(faults...)
	default:
	}
	return nil
}
