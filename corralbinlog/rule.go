package corralbinlog

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/corral/corral"
)

// Target is a *corral.Loader or a *corral.Invalidator.
type Target interface {
	InvalidateTags(ctx context.Context, tags ...string) error
	Clear(ctx context.Context) error
	Stats() corral.Stats
}

// KeyTarget is a Target whose keys have type K.
type KeyTarget[K comparable] interface {
	Target
	Invalidate(ctx context.Context, keys ...K) error
}

// Rule says what to invalidate when a row of a table is inserted, updated or deleted. A table is named
// as "table", in the DSN's database, or as "database.table".
type Rule struct {
	kind    string
	table   tableName
	target  Target
	columns []string
	// input is the Go type that the columns are read into.
	input   reflect.Type
	problem error

	// newSet is nil in a rule that clears.
	newSet func() keySet
}

// Keys invalidates the key that is in these columns of the row: for an update, the old key and the new.
// Several columns fill a struct key, field by field. NULL is read as the zero value.
func Keys[K comparable](table string, target KeyTarget[K], columns ...string) Rule {
	r := KeysFunc(table, target, func(key K) []K { return []K{key} }, columns...)
	r.kind = "Keys"
	return r
}

// KeysFunc is Keys for keys that are computed. The columns are read into a C, as Keys reads them into
// a key. keys must depend on nothing else.
func KeysFunc[C any, K comparable](table string, target KeyTarget[K], keys func(C) []K, columns ...string) Rule {
	return newRule("KeysFunc", table, target, columns, keys, func(ctx context.Context, keys ...K) error {
		return target.Invalidate(ctx, keys...)
	})
}

// Tags invalidates the tag that is in this column of the row, as text: for an update, the old tag and
// the new. See corral.WithTags.
func Tags(table string, target Target, column string) Rule {
	r := TagsFunc(table, target, func(tag string) []string { return []string{tag} }, column)
	r.kind = "Tags"
	return r
}

// TagsFunc is Tags for tags that are computed, as in KeysFunc.
func TagsFunc[C any](table string, target Target, tags func(C) []string, columns ...string) Rule {
	return newRule("TagsFunc", table, target, columns, tags, func(ctx context.Context, tags ...string) error {
		return target.InvalidateTags(ctx, tags...)
	})
}

// Clear clears the target when any row of the table changes.
func Clear(table string, target Target) Rule {
	return Rule{kind: "Clear", table: parseTableName(table), target: target}
}

func newRule[C any, K comparable](
	kind, table string, target Target, columns []string, compute func(C) []K, invalidate func(context.Context, ...K) error,
) Rule {
	r := Rule{kind: kind, table: parseTableName(table), target: target, columns: slices.Clone(columns), input: reflect.TypeFor[C]()}
	switch fields := len(fieldsOf(r.input)); {
	case compute == nil:
		r.problem = errors.New("the function is nil")
	case len(columns) == 0:
		r.problem = errors.New("it names no column")
	case len(columns) != fields:
		r.problem = fmt.Errorf("it names %d columns, but %v takes %d", len(columns), r.input, fields)
	}
	r.newSet = func() keySet { return &typedSet[C, K]{compute: compute, send: invalidate, sizes: map[K]int{}} }
	return r
}

func (r *Rule) wrap(err error) error {
	return fmt.Errorf("the %s rule for %s: %w", r.kind, r.table, err)
}

// resolveRules checks what needs no database, and returns copies whose tables all name their database.
func resolveRules(given []Rule, defaultDatabase string) (rules []*Rule, err error) {
	if len(given) == 0 {
		return nil, errors.New("there are no rules")
	}
	for _, r := range given {
		if r.table.database == "" {
			r.table.database = defaultDatabase
		}
		switch {
		case r.table.name == "":
			r.problem = errors.New("it names no table")
		case r.table.database == "":
			r.problem = errors.New(`the DSN names no database, so name the table as "database.table"`)
		case isNil(r.target) || !reflect.ValueOf(r.target).Comparable():
			r.problem = errors.New("the target is nil, or is not a Loader or an Invalidator")
		}
		if r.problem != nil {
			err = errors.Join(err, r.wrap(r.problem))
		}
		rules = append(rules, &r)
	}
	return rules, err
}

func isNil(x any) bool {
	v := reflect.ValueOf(x)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

// digest identifies a set of rules. Builds whose rules differ each get a leader and a position: if they
// shared them, an old build that led would skip the rule that a new one has added.
func digest(rules []*Rule) string {
	lines := make([]string, len(rules))
	for i, r := range rules {
		target := r.target.Stats()
		lines[i] = fmt.Sprintf("%s %s %q %q %q %v", r.kind, r.table, target.Prefix, target.Name, r.columns, r.input)
	}
	slices.Sort(lines)
	sum := sha256.Sum256([]byte(strings.Join(lines, "\n")))
	return fmt.Sprintf("%x", sum[:8])
}
