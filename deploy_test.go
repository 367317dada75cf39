package corral_test

import (
	"testing"
	"time"

	"github.com/corral/corral"
	"github.com/corral/corral/internal/entry"
	"github.com/corral/corral/internal/testenv"
)

func lifetimeOf(life corral.Lifetime) option {
	return corral.WithLifetime(func(int, row) corral.Lifetime { return life })
}

// The two builds of a deploy that changes one option. The codec's cases are with its own tests.
func optionChanges(w *world) map[string][2]option {
	none := corral.Settings()
	return map[string][2]option{
		"TTL":            {corral.WithTTL(time.Hour), corral.WithTTL(2 * time.Hour)},
		"lifetime":       {lifetimeOf(corral.Lifetime{TTL: time.Hour}), lifetimeOf(corral.Lifetime{TTL: 2 * time.Hour})},
		"no caching":     {none, lifetimeOf(corral.Lifetime{NoCache: true})},
		"logical expiry": {none, corral.WithLogicalExpiry(corral.Forever)},
		"tags":           {none, corral.WithTags[row](byParity)},
		"other tags":     {corral.WithTags[row](func(int) []string { return []string{"all"} }), corral.WithTags[row](byParity)},
		"null TTL":       {corral.WithNullTTL(5 * time.Minute), corral.WithNullTTL(10 * time.Minute)},
		"no nulls":       {none, corral.WithNullTTL(0)},
		"local tier":     {none, corral.WithLocal(10)},
		"Bloom":          {none, w.bloom()},
		"other Bloom":    {w.bloom(), corral.WithBloom[row](50_000, w.db.ids, noProbes, corral.BloomFalsePositives(0.01))},
	}
}

func TestBuildsWithOtherOptionsStayRightAndEvictNothing(t *testing.T) {
	t.Parallel()
	addr := testenv.AnyRedis(t)
	for name := range optionChanges(newWorld(t, at(addr))) {
		for first, direction := range []string{"deploy", "rollback"} {
			t.Run(name+"/"+direction, func(t *testing.T) {
				w := newWorld(t, at(addr))
				options := optionChanges(w)[name]
				builds := []*loader{w.instance(options[first]), w.instance(options[1-first])}
				caching := builds[first] // the one with options[0], which caches rows and nulls
				for version := 1; version <= 2; version++ {
					readAll := func() {
						for _, l := range builds {
							w.sees(l, 1, version)
							w.sees(l, 4999+version, 0)
						}
					}
					readAll()
					before := []uint64{builds[0].Stats().Misses, builds[1].Stats().Misses}
					for range 5 {
						readAll()
					}
					for i, l := range builds {
						if l == caching || name != "no caching" && name != "no nulls" {
							equal(w, "misses once each build has read", l.Stats().Misses, before[i])
						}
					}
					w.db.write(1, 4999+version)
					w.ok(builds[version-1].Invalidate(ctx, 1, 4999+version))
					for _, l := range builds {
						w.sees(l, 4999+version, 1)
					}
				}
				w.atMost("scans", w.db.read(&w.db.scans), 2)
			})
		}
	}
}

func TestEntriesDoNotOutliveTheLimitsOfANewBuild(t *testing.T) {
	long := corral.Settings(corral.WithTTL(time.Hour), corral.WithNullTTL(time.Hour), corral.WithLogicalExpiry(time.Hour))
	for name, c := range map[string]struct {
		next []option
		id   int
	}{
		"TTL":                   {[]option{corral.WithTTL(shortTTL)}, 1},
		"TTL beside a lifetime": {[]option{corral.WithTTL(shortTTL), lifetimeOf(corral.Lifetime{})}, 1},
		"lifetime":              {[]option{lifetimeOf(corral.Lifetime{TTL: shortTTL})}, 1},
		"a lifetime's MaxStale": {[]option{lifetimeOf(corral.Lifetime{TTL: shortTTL / 2, MaxStale: shortTTL / 2})}, 1},
		"no caching":            {[]option{lifetimeOf(corral.Lifetime{NoCache: true}), corral.WithLogicalExpiry(time.Hour)}, 1},
		"null TTL":              {[]option{corral.WithNullTTL(shortTTL)}, 5000},
		"no nulls":              {[]option{corral.WithNullTTL(0)}, 5000},
	} {
		t.Run(name, func(t *testing.T) {
			w := simpleWorld(t)
			version, _ := w.version(w.instance(long), c.id)
			plain, local := w.instance(c.next...), w.instance(append(c.next, corral.WithLocal(10))...)
			w.sees(local, c.id, version)
			w.db.write(c.id)
			time.Sleep(shortTTL + time.Millisecond)
			w.sees(plain, c.id, version+1)
			w.sees(local, c.id, version+1)
		})
	}
}

func TestALifetimeThatCountsFromNowIsNotHalved(t *testing.T) {
	w := simpleWorld(t)
	expires := time.Now().Add(time.Hour)
	l := w.instance(exact, corral.WithLifetime(func(int, row) corral.Lifetime { return corral.Lifetime{TTL: time.Until(expires)} }))
	w.sees(l, 1, 1)
	w.rewrite(1, func(_ *entry.Header, r *entry.Record) { // as if it had been loaded two hours ago
		r.LoadedAt, r.TTL = r.LoadedAt-2*time.Hour.Milliseconds(), r.TTL+2*time.Hour.Milliseconds()
	})
	equal(w, "source", w.sees(l, 1, 1).Source, corral.FromRedis)
}

// rewrite changes a row's entry in Redis.
func (w *world) rewrite(id int, change func(*entry.Header, *entry.Record)) {
	var e entry.Entry
	w.ok(e.Parse(w.admin.Get(ctx, w.key(id)).Val()))
	change(&e.Header, &e.Records()[0])
	w.ok(w.admin.Set(ctx, w.key(id), entry.Encode(&e.Header, e.Records()...), 0).Err())
}

func TestWhatAClockThatWasAheadStoredIsReloaded(t *testing.T) {
	tomorrow := time.Now().Add(24 * time.Hour).UnixMilli()
	for name, change := range map[string]func(*entry.Header, *entry.Record){
		"a row":                  func(_ *entry.Header, r *entry.Record) { r.LoadedAt = tomorrow },
		"a row and a dead lease": func(h *entry.Header, r *entry.Record) { r.LoadedAt, h.Leased, h.Until = tomorrow, true, tomorrow },
	} {
		for tier, options := range map[string][]option{
			"plain": nil, "logical expiry": {corral.WithLogicalExpiry(corral.Forever)}, "local": {corral.WithLogicalExpiry(corral.Forever), corral.WithLocal(10)},
		} {
			t.Run(name+"/"+tier, func(t *testing.T) {
				w := simpleWorld(t)
				w.base = append(w.base, corral.WithMaxWait(time.Hour))
				w.sees(w.instance(options...), 1, 1)
				w.rewrite(1, change)
				w.db.write(1)
				w.eventuallySees(w.instance(options...), 1, 2)
			})
		}
	}
}
