package soak

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/testenv"
)

// In each round a page is cached, its row is replaced from another client, and the page is read at once.
func TestNoOldPageInAnyRound(t *testing.T) {
	shareMachine(t)
	server, rounds := testenv.Redis(t), sized(400, 100_000)
	var versions [16]atomic.Int64
	writer, err := corral.NewInvalidator[int](server.Client(t), "row", quietAndPatient)
	must(t, err)
	closeAtEnd(t, writer)
	rdb := server.Client(t)
	rows, err := corral.New(rdb, "row", func(_ context.Context, id int) (int64, error) { return versions[id].Load(), nil },
		quietAndPatient, corral.WithLocal(100))
	must(t, err)
	closeAtEnd(t, rows)

	var group errgroup.Group
	var played atomic.Int64
	for id := range versions {
		tier, cached := corral.Settings(), corral.FromRedis
		if id%2 == 0 {
			tier, cached = corral.WithLocal(100), corral.FromLocal
		}
		pages, err := corral.New(rdb, fmt.Sprint("page", id), rows.Get, quietAndPatient, tier)
		must(t, err)
		closeAtEnd(t, pages)
		group.Go(func() error {
			for range rounds / len(versions) {
				version := versions[id].Add(1)
				if err := writer.Invalidate(ctx, id); err != nil {
					return err
				}
				if err := readPageUntilCached(pages, id, version, cached); err != nil {
					return err
				}
				played.Add(1)
			}
			return nil
		})
	}
	must(t, group.Wait())
	t.Logf("no old page in %d rounds", played.Load())
}

// readPageUntilCached fails at the first answer that has another version.
func readPageUntilCached(pages *corral.Loader[int, int64], id int, version int64, cached corral.Source) error {
	for end, tries := time.Now().Add(patience), 0; time.Now().Before(end); tries++ {
		got, info, err := pages.GetInfo(ctx, id)
		switch {
		case err != nil:
			return err
		case got != version:
			return fmt.Errorf("page %d from %v has version %d, want %d", id, info.Source, got, version)
		case info.Source == cached:
			return nil
		}
		time.Sleep(time.Duration(min(tries, 10)) * time.Millisecond)
	}
	return fmt.Errorf("page %d never came from %v", id, cached)
}
