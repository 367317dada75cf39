package corral_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

func TestNothingFromALaggingReplicaStaysCached(t *testing.T) {
	w := simpleWorld(t)
	const delay, lag = 2 * time.Second, 4 * time.Second
	server := testenv.MySQL(t)
	primary := server.DB(t)
	exec := func(statement string) {
		_, err := primary.ExecContext(ctx, statement)
		w.ok(err)
	}
	exec("CREATE TABLE items (id INT PRIMARY KEY, version INT NOT NULL)")
	exec("INSERT INTO items VALUES (1, 1)")
	replica := server.DelayedReplica(t, delay).DB(t)
	load := func(ctx context.Context, id int) (r row, err error) {
		return r, replica.QueryRowContext(ctx, "SELECT id, version FROM items WHERE id = ?", id).Scan(&r.ID, &r.Version)
	}

	// The writers are not told of the lag: they learn it from the readers.
	invalidations := map[string]func(*corral.Invalidator[int]) error{
		"keys":    func(v *corral.Invalidator[int]) error { return v.Invalidate(ctx, 1, 2) },
		"tags":    func(v *corral.Invalidator[int]) error { return v.InvalidateTags(ctx, "parity:0", "parity:1") },
		"clear":   func(v *corral.Invalidator[int]) error { return v.Clear(ctx) },
		"control": func(v *corral.Invalidator[int]) error { return v.Invalidate(ctx, 1, 2) },
	}
	readers, writers := map[string]*loader{}, map[string]*corral.Invalidator[int]{}
	for name := range invalidations {
		options := []option{corral.WithLocal(10), corral.WithTags[row](byParity), corral.WithLogicalExpiry(time.Hour)}
		if name != "control" {
			options = append(options, corral.WithReplicaLag(lag))
		}
		readers[name] = open(t, w.admin, name, load, options...)
		w.sees(readers[name], 1, 1)
		writer, err := corral.NewInvalidator[int](w.admin, name, corral.WithRedisTimeout(patience))
		w.ok(err)
		defer func() { w.ok(writer.Close()) }()
		writers[name] = writer
	}

	exec("REPLACE INTO items VALUES (1, 2), (2, 1)")
	for name, invalidate := range invalidations {
		w.ok(invalidate(writers[name]))
		w.sees(readers[name], 1, 1) // as old as the replica
		w.sees(readers[name], 2, 0)
		w.settlesOn(corral.FromLocal, readers[name], 1, 1)
	}
	for name, reader := range readers {
		left := w.admin.PTTL(ctx, "corral:"+name+":{}:1").Val()
		equal(w, "the old row ends with the lag", left <= lag+time.Millisecond, name != "control")
		if name != "control" {
			w.eventuallySees(reader, 1, 2)
			w.eventuallySees(reader, 2, 1)
		}
	}
	w.sees(readers["control"], 1, 1)
	w.eventually("the full TTL afterwards", func() bool {
		w.sees(readers["keys"], 1, 2)
		return w.admin.PTTL(ctx, "corral:keys:{}:1").Val() > time.Hour
	})
}
