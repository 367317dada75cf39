package corralbinlog

import (
	"context"
	"reflect"
	"slices"

	"github.com/go-mysql-org/go-mysql/replication"
)

// readRows adds the keys of the rows that an event inserts, updates or deletes.
func (r *reader) readRows(ctx context.Context, e *replication.RowsEvent) error {
	t, err := r.tableOf(ctx, e.Table)
	if t == nil || err != nil {
		return err
	}
	needed := func(rule *Rule) bool { return !r.current.isCleared(rule) }
	if !slices.ContainsFunc(t.rules(), needed) {
		return nil
	}
	// The event may have more columns than the definition: servers add hidden ones at the end.
	if int(e.ColumnCount) < len(t.columns) {
		r.current.clear(schemaChange, t.rules()...)
		return nil
	}
	if r.rows() != nil {
		r.current.clear(undecodable, t.rules()...)
		return nil
	}
	for i := range t.bindings {
		if why := r.addKeys(&t.bindings[i], e); why != "" {
			r.current.clear(why, t.bindings[i].Rule)
		}
	}
	for _, c := range t.cascades {
		deletes := c.column == "" && e.Type() == replication.EnumRowsEventTypeDelete
		if deletes || c.column != "" && updatesColumn(e, t.columnIndex(c.column)) {
			r.current.clear(unloggedCascade, c.rule)
		}
	}
	return nil
}

// tableOf returns nil for a table that does not matter.
func (r *reader) tableOf(ctx context.Context, m *replication.TableMapEvent) (*table, error) {
	name := r.schema.key(tableName{string(m.Schema), string(m.Table)})
	if t := r.schema.tables[name]; t == nil || t.id == m.TableID {
		return t, nil
	}
	// The table may have been altered with the binlog switched off.
	if err := r.reload(ctx, name); err != nil {
		return nil, err
	}
	t := r.schema.tables[name]
	if t != nil {
		t.id = m.TableID
	}
	return t, nil
}

func (r *reader) reload(ctx context.Context, stale ...tableName) error {
	changed, err := r.schema.load(ctx, stale...)
	if err != nil {
		return err
	}
	r.current.clear(schemaChange, changed...)
	r.status.warn(r.schema.misfits())
	return nil
}

// addKeys returns why the rule's target must be cleared instead, or "".
func (r *reader) addKeys(b *binding, e *replication.RowsEvent) cause {
	switch {
	case b.newSet == nil:
		return clearRule
	case b.misfit != nil:
		return schemaChange
	}
	for i, row := range e.Rows {
		isNewImage := isUpdate(e) && i%2 == 1
		for _, s := range b.sources {
			if !slices.Contains(e.SkippedColumns[i], s.index) {
				continue
			}
			if !isNewImage {
				return partialImage
			}
			row[s.index] = e.Rows[i-1][s.index] // the update left it alone
		}
		differs := func(s source) bool { return !reflect.DeepEqual(row[s.index], e.Rows[i-1][s.index]) }
		if isNewImage && !slices.ContainsFunc(b.sources, differs) {
			continue
		}
		ok := true
		r.current.grow(b.Rule, func(set keySet) { ok = b.addRow(set, row) })
		if !ok {
			return undecodable
		}
	}
	return ""
}

// isUpdate reports whether the rows come in pairs, old and new. go-mysql's Type misses partial JSON updates.
func isUpdate(e *replication.RowsEvent) bool { return e.ColumnBitmap2 != nil }

// updatesColumn reports whether an event may have changed the column in any row. index is -1 if it is not known.
func updatesColumn(e *replication.RowsEvent, index int) bool {
	for i := 1; isUpdate(e) && i < len(e.Rows); i += 2 {
		if slices.Contains(e.SkippedColumns[i], index) {
			continue
		}
		if index < 0 || slices.Contains(e.SkippedColumns[i-1], index) || !reflect.DeepEqual(e.Rows[i-1][index], e.Rows[i][index]) {
			return true
		}
	}
	return false
}
