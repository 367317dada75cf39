package corral_test

import (
	"context"
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// idOn returns a number whose key is held by a node that suits.
func idOn(c *testenv.RedisCluster, key func(int) string, suits func(*testenv.RedisServer) bool) int {
	for id := 1; ; id++ {
		if suits(c.PrimaryOf(key(id))) {
			return id
		}
	}
}

func TestNewClientRejectsADependentBuiltFromAVoidedShard(t *testing.T) {
	t.Parallel()
	d, c := onCluster(t, nil, 1)
	homeOf := func(name string) *testenv.RedisServer { return c.PrimaryOf("{" + name + "}") }
	// The shard that fails holds the row, but neither fleet's log, nor the page.
	id := idOn(c, d.key, func(s *testenv.RedisServer) bool { return s != homeOf(d.name) })
	primary, suffix := c.PrimaryOf(d.key(id)), "pages"
	for homeOf(d.name+suffix) == primary || c.PrimaryOf("corral:"+d.name+suffix+d.key(id)[len("corral:"+d.name):]) == primary {
		suffix += "s"
	}
	service := func() (rows, pages *loader) {
		rdb := d.connect()
		rows = d.instanceOn(rdb)
		return rows, d.over(rdb, suffix, rows.Get)
	}
	rows, pages := service()
	writer, crash := d.mortal()
	d.settlesOn(corral.FromRedis, rows, id, 1)
	d.settlesOn(corral.FromRedis, writer, id, 1)
	time.Sleep(600 * time.Millisecond) // the replica lists both clients

	replica := c.ReplicaOf(primary)
	replica.FallBehind(primary)
	d.db.write(id)
	d.deliver(func() error { return writer.Invalidate(ctx, id) })
	crash()
	c.TakeOver(replica)
	d.eventuallySees(rows, id, 1) // as it may, for a second
	d.sees(pages, id, 1)
	d.eventually("the void", d.cacheWasVoided)
	d.sees(rows, id, 2)

	_, newPages := service()
	d.sees(newPages, id, 2)
}

func TestFillOnAFrozenShardHoldsUpNoReadOfAnother(t *testing.T) {
	t.Parallel()
	d, c := onCluster(t, nil, 0)
	home := c.PrimaryOf("{" + d.name + "}")
	stuck := idOn(c, d.key, func(s *testenv.RedisServer) bool { return s != home })
	sound := idOn(c, d.key, func(s *testenv.RedisServer) bool { return s == home })
	frozen, l := c.PrimaryOf(d.key(stuck)), d.instance()
	d.db.on(func(_ context.Context, ids []int) error {
		if ids[0] == stuck {
			frozen.Freeze()
		}
		return nil
	})
	defer frozen.Thaw()
	for _, id := range []int{stuck, sound} {
		_, err := l.Get(ctx, id)
		d.ok(err)
	}
	d.eventually("the sound shard's fill", func() bool { return d.admin.StrLen(ctx, d.key(sound)).Val() > 50 })
	brief, cancel := context.WithTimeout(ctx, time.Second) // half of the Redis timeout
	defer cancel()
	_, err := l.Get(brief, sound)
	d.ok(err)
}

func TestVoidByAnInvalidatorKeepsTheReadersReplicaLag(t *testing.T) {
	w, server := realWorld(t)
	const lag = time.Second
	first := w.instance(corral.WithReplicaLag(lag))
	w.settlesOn(corral.FromRedis, first, 1, 1)
	server.Save()
	w.ok(first.Invalidate(ctx, 1)) // the database's replica does not have the write yet
	lagEnds := time.Now().Add(lag)
	w.ok(first.Close())
	server.Restart()

	w.invalidator() // it reaches Redis first, and has not been told of the lag
	reader := w.instance(corral.WithReplicaLag(lag))
	w.sees(reader, 1, 1)
	w.db.write(1)
	time.Sleep(time.Until(lagEnds) + lag)
	w.sees(reader, 1, 2)
}
