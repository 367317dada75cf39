package soak

import (
	"fmt"
	"net/rpc"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// peer is an instance, in this process or another.
type peer interface {
	read(key int) (int, corral.Source, error)
	update(key int) (int, error)
}

// roundKeys always have a row. Each has a goroutine that plays its rounds one after another.
var roundKeys = []int{0, 2, 4, 6}

// holdLocally reads a key until the peer's local tier answers.
func holdLocally(p peer, key int) error {
	for end, tries := time.Now().Add(patience), 0; time.Now().Before(end); tries++ {
		if _, source, err := p.read(key); err != nil || source == corral.FromLocal {
			return err
		}
		time.Sleep(time.Duration(min(tries, 10)) * time.Millisecond)
	}
	return fmt.Errorf("key %d never reached the local tier", key)
}

// playRounds has the writer replace a row that the reader holds locally, and the reader read it at once.
func playRounds(t *testing.T, writer, reader peer) {
	var group errgroup.Group
	var played, old atomic.Int64
	start := time.Now()
	for _, key := range roundKeys {
		group.Go(func() error {
			for range sized(300, 100_000) / len(roundKeys) {
				if err := holdLocally(reader, key); err != nil {
					return err
				}
				written, err := writer.update(key)
				if err != nil {
					return err
				}
				got, _, err := reader.read(key)
				if err != nil {
					return err
				}
				if played.Add(1); got != written {
					old.Add(1)
				}
			}
			return nil
		})
	}
	must(t, group.Wait())
	reportRounds(t, int(old.Load()), int(played.Load()), start)
}

func reportRounds(t *testing.T, old, played int, start time.Time) {
	t.Helper()
	t.Logf("%d old reads in %d rounds, in %v", old, played, time.Since(start).Round(time.Millisecond))
	if old > 0 {
		t.Fail()
	}
}

func TestNoOldReadAfterInvalidate(t *testing.T) {
	shareMachine(t)
	server, s, db := testenv.Redis(t), setup{RedisTimeout: patience, Local: tableSize}, &memoryTable{}
	playRounds(t, startInstance(t, server, s, db), startInstance(t, server, s, db))
}

func TestNoOldReadAcrossProcesses(t *testing.T) {
	shareMachine(t)
	mysql := testenv.MySQL(t)
	createTable(t, mysql, firstTable, tableSize)
	p := Program{Redis: direct(testenv.Redis(t).Addr), DSN: mysql.DSN, Notes: t.TempDir()}
	p.Setups = []setup{{Name: firstTable, RedisTimeout: patience}}
	writer := startProcess(t, p)
	p.Setups[0].Local = tableSize
	reader := startProcess(t, p)

	t.Run("running", func(t *testing.T) { playRounds(t, writer, reader) })
	t.Run("reader suspended across the write", func(t *testing.T) {
		start, old, rounds := time.Now(), 0, sized(2, 15)
		for range rounds {
			if !readsAfreshOnWaking(t, writer, reader) {
				old++
			}
		}
		reportRounds(t, old, rounds, start)
	})
	must(t, writer.do("Close"))
	must(t, reader.do("Close"))
}

// readsAfreshOnWaking leaves reads in the sleeper's pipe, where they race the invalidation's message.
func readsAfreshOnWaking(t *testing.T, writer, sleeper *process) bool {
	key := roundKeys[0]
	must(t, holdLocally(sleeper, key))
	sleeper.suspend()
	written, err := writer.update(key)
	answers := make([]Answer, 16)
	done := make(chan *rpc.Call, len(answers))
	for i := range answers {
		sleeper.rpc.Go("Child.Read", key, &answers[i], done)
	}
	sleeper.resume()
	must(t, err)
	fresh := true
	for range answers {
		call := <-done
		must(t, call.Error)
		fresh = fresh && call.Reply.(*Answer).Version == written
	}
	return fresh
}
