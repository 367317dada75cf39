package value

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// A struct of another package with more faults than this, such as a database handle, is reported in one line.
const maxForeignFaults = 8

// fault says why a type cannot be carried. A remedy must keep the data, which a codec such as JSON would not.
type fault struct {
	path, problem, remedy string
}

const leaveOut = "leave it out of the cached type and set it after Get"

func typeCodecFor(t reflect.Type) string {
	return fmt.Sprintf("give corral.WithTypeCodec functions that write and read all of a *%v", t)
}

func kindFault(t reflect.Type) *fault {
	if t.Kind() == reflect.Interface {
		return &fault{problem: fmt.Sprintf("is an interface with methods (%v)", t), remedy: "for data, use a concrete type or " +
			typeCodecFor(t) + "; for a connection or a context, " + leaveOut}
	}
	return &fault{problem: fmt.Sprintf("is a %v", t.Kind()), remedy: leaveOut}
}

func mapKeyFault(t reflect.Type) *fault {
	return &fault{
		problem: fmt.Sprintf("has keys (%v) that hold a pointer or interface, so a copy may not equal them", t.Key()),
		remedy:  "key the map by plain values",
	}
}

func sealedFault(t reflect.Type) *fault {
	return &fault{
		problem: fmt.Sprintf("(%v) holds state of this process", t),
		remedy:  "for data, " + typeCodecFor(t) + "; for a connection or a file, " + leaveOut,
	}
}

// refusal returns an error with a line for each fault under root, or nil if there are none.
func refusal(root *node) error {
	name := root.typ.Name()
	if name == "" {
		name = "value"
	}
	var lines []string
	for _, f := range (faultFinder{}).under(root, "") {
		lines = append(lines, fmt.Sprintf("%s%s %s: %s", name, f.path, f.problem, f.remedy))
	}
	if len(lines) == 0 {
		return nil
	}
	return errors.New(strings.Join(lines, "\n"))
}

// faultFinder remembers the faults of each node, with paths that start there.
type faultFinder map[*node][]fault

// under returns the faults of n and its parts. outer is the package of the nearest named struct around n.
func (known faultFinder) under(n *node, outer string) (faults []fault) {
	if found, met := known[n]; met {
		return found
	}
	known[n] = nil // a type inside itself adds nothing new
	inner := outer
	if n.op == opStruct {
		inner = cmp.Or(n.typ.PkgPath(), outer, "unnamed")
	}
	add := func(part *node, step string) {
		for _, f := range known.under(part, inner) {
			f.path = step + f.path
			faults = append(faults, f)
		}
	}
	if n.fault != nil {
		faults = append(faults, *n.fault)
	}
	var faultyFields []string
	for _, f := range n.fields {
		add(f.node, "."+f.name)
		if len(known[f.node]) > 0 {
			faultyFields = append(faultyFields, f.name)
		}
	}
	if n.key != nil {
		add(n.key, "[key]")
	}
	if n.op == opPointer {
		add(n.elem, "")
	} else if n.elem != nil {
		add(n.elem, "[]")
	}
	switch {
	case len(faults) > 0 && isProtobufMessage(n.typ):
		faults = []fault{{
			problem: fmt.Sprintf("is a protobuf message (%v) with a oneof, extensions or lazy fields", n.typ),
			remedy:  "add corral.WithTypeCodec(proto.Marshal, proto.Unmarshal)",
		}}
	case len(faults) > maxForeignFaults && outer != "" && inner != outer:
		faults = []fault{*sealedFault(n.typ)}
		faults[0].problem += ", in " + strings.Join(faultyFields, ", ")
	}
	known[n] = faults
	return faults
}
