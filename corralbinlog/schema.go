package corralbinlog

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// schema knows the tables whose changes matter: those of the rules, and those that cascade into them.
//
// It describes the database as it is now, which may be later than the events that are being read. Their
// keys may then be misread, but the ALTER is still ahead in the log, and it clears the targets.
type schema struct {
	db     *database
	server server
	rules  []*Rule
	tables map[tableName]*table
}

type table struct {
	*definition
	bindings []binding
	cascades []cascade
	// id is the table's number in the binlog, which changes when it is altered. It is zero at first.
	id uint64
}

// cascade is a change of a table that reaches a rule's table through foreign keys, and is not logged there.
type cascade struct {
	rule *Rule
	// column is the one whose update cascades, or "" if a delete does.
	column string
}

// key returns the spelling under which the server compares a table's name.
func (s *schema) key(name tableName) tableName {
	if s.server.ignoresCase {
		return tableName{strings.ToLower(name.database), strings.ToLower(name.name)}
	}
	return name
}

// load reads the definitions of the stale tables, and of those that it does not know yet. It returns the
// rules that depend on a definition that has changed.
func (s *schema) load(ctx context.Context, stale ...tableName) (changed []*Rule, err error) {
	c, err := s.db.connectTo(ctx, s.server)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	old := s.tables
	s.tables = map[tableName]*table{}
	find := func(name tableName) (*table, error) {
		key := s.key(name)
		if t := s.tables[key]; t != nil {
			return t, nil
		}
		if t := old[key]; t != nil && !slices.Contains(stale, key) {
			s.tables[key] = &table{definition: t.definition, id: t.id}
			return s.tables[key], nil
		}
		d, err := c.define(ctx, key)
		s.tables[key] = &table{definition: d}
		return s.tables[key], err
	}
	for _, r := range s.rules {
		t, err := find(r.table)
		if err != nil {
			return nil, err
		}
		t.bindings = append(t.bindings, bind(r, t.definition, s.db.config.Loc))
		if s.server.logsCascades {
			continue
		}
		if err := traceCascades(r, t, func(foreignKey, bool) bool { return true }, find); err != nil {
			return nil, err
		}
	}
	for key, t := range s.tables {
		if before := old[key]; before != nil && !reflect.DeepEqual(before.definition, t.definition) {
			changed = append(changed, t.rules()...)
		}
	}
	return changed, nil
}

// traceCascades marks the changes of child's ancestors that reach r. matters says whether it concerns r
// that a foreign key deletes the child's row, or else sets its columns.
func traceCascades(r *Rule, child *table, matters func(key foreignKey, deletes bool) bool, find func(tableName) (*table, error)) error {
	for _, key := range child.foreignKeys {
		var columns []string
		if key.onDelete != "" && matters(key, key.onDelete == "CASCADE") {
			columns = append(columns, "")
		}
		if key.onUpdate != "" && matters(key, false) {
			columns = append(columns, key.parentColumns...)
		}
		for _, column := range columns {
			parent, err := find(key.parent)
			if err != nil {
				return err
			}
			c := cascade{r, column}
			if slices.Contains(parent.cascades, c) {
				continue // foreign keys may form a cycle
			}
			parent.cascades = append(parent.cascades, c)
			if err := traceCascades(r, parent, c.follows, find); err != nil {
				return err
			}
		}
	}
	return nil
}

// follows reports whether key sets off c, when it deletes a row of c's table or else sets its columns.
func (c cascade) follows(key foreignKey, deletes bool) bool {
	if deletes {
		return c.column == ""
	}
	return slices.ContainsFunc(key.columns, func(name string) bool { return strings.EqualFold(name, c.column) })
}

func (s *schema) names() []tableName { return slices.Collect(maps.Keys(s.tables)) }

// misfits returns what is wrong with the rules that do not fit their tables.
func (s *schema) misfits() (err error) {
	for _, r := range s.rules {
		for _, b := range s.tables[s.key(r.table)].bindings {
			if b.Rule == r && b.misfit != nil {
				err = errors.Join(err, r.wrap(b.misfit))
			}
		}
	}
	return err
}

// rules returns those that a change of the table can concern.
func (t *table) rules() (rules []*Rule) {
	for _, b := range t.bindings {
		rules = append(rules, b.Rule)
	}
	for _, c := range t.cascades {
		rules = append(rules, c.rule)
	}
	return rules
}
