package main

import (
	"cmp"
	"slices"
	"time"
)

// workload is one table of the report.
type workload struct {
	name, title string
	measure     func(*session, *lab, workload) error
	contenders  []contender
	table       opener
	topology    topology
	rounds      int

	keys, callers int // no callers means one for each core
	zipf          bool
	batch         int // keys in a call, for batch reads and deletes
	warmUp        int // cold misses before the timed ones; zero for the default
	turns         int // unless zero, how many times longer than usual a turn is
	mix           mix
	context       contextKind
	ttl           time.Duration

	summarized bool // corral's results are set against the best peer's, and appear in the summary
	noRatio    bool // the figures can be zero, so a ratio would say nothing
	variants   bool // every contender is corral, and is set against the first
	// rivals, unless nil, each get a line in the summary in place of the best peer, whatever they guarantee.
	rivals []library
}

// Why a peer does not count as the best one.
const (
	joinsReads = "a read may join one that began before a delete"
	refills    = "a slow load may write an old row back"
	floor      = "it is a floor, and does not survive a failure"
	lags       = "its local tier may answer with an old row after a delete"
)

var (
	corralPlain   = contender{name: "corral"}
	rueidisPlain  = contender{name: "rueidisaside", library: libRueidis}
	rueidisTracks = contender{name: "rueidisaside", library: libRueidis, tracking: true}
	cachePlain    = contender{name: "go-redis/cache", library: libGoRedisCache}
	cachePiped    = contender{name: "go-redis/cache, autopipelined", library: libGoRedisCache, autoPipeline: true}
	cacheGet      = contender{name: "go-redis/cache", library: libGoRedisCache, getFirst: true}
	cacheGetPiped = contender{name: "go-redis/cache, autopipelined", library: libGoRedisCache, autoPipeline: true, getFirst: true}
	goZeroPlain   = contender{name: "go-zero", library: libGoZero}
	sturdycPlain  = contender{name: "sturdyc", library: libSturdyc}
	sturdycPiped  = contender{name: "sturdyc, autopipelined", library: libSturdyc, autoPipeline: true}

	corralLocal  = contender{name: "corral", local: true}
	corralShared = contender{name: "corral, shared values", local: true, shared: true}
	rueidisLocal = contender{name: "rueidisaside", library: libRueidis, local: true}
	cacheLocal   = contender{name: "go-redis/cache", library: libGoRedisCache, local: true, getFirst: true}
	sturdycLocal = contender{name: "sturdyc", library: libSturdyc, local: true}
	sturdycGet   = contender{name: "sturdyc, Get first", library: libSturdyc, local: true, getFirst: true}
	goRedisLocal = contender{name: "go-redis client-side cache", library: libGoRedis, local: true}

	bareProtocol  = contender{name: "bare protocol", library: libBareMiss, aside: "no cache"}
	bareGet       = contender{name: "bare GET", library: libBatcher, aside: "no cache"}
	minimalPlain  = contender{name: "minimal cache", library: libMinimal, aside: floor}
	minimalLocal  = contender{name: "minimal cache", library: libMinimal, aside: floor, local: true}
	minimalShared = contender{name: "minimal cache, shared values", library: libMinimal, aside: floor, local: true, shared: true}

	peersForOne  = []contender{rueidisPlain, cacheGet, goZeroPlain, sturdycPlain}
	peersForMany = []contender{rueidisPlain, cacheGet, cacheGetPiped, goZeroPlain, sturdycPiped}

	oneCaller   = against(peersForOne, corralPlain)
	manyCallers = against(peersForMany, corralPlain)
	redisOnly   = []contender{corralPlain, rueidisTracks, cachePlain, goZeroPlain, sturdycPlain}
	localTiers  = []contender{corralLocal, corralShared, rueidisLocal, cacheLocal, sturdycLocal, sturdycGet, goRedisLocal}
)

func against(peers []contender, ours ...contender) []contender { return slices.Concat(ours, peers) }

// setAside returns contenders that are measured, but do not count as the best peer.
func setAside(why string, contenders ...contender) []contender {
	contenders = slices.Clone(contenders)
	for i := range contenders {
		contenders[i].aside = why
	}
	return contenders
}

func workloads() []workload {
	return slices.Concat(
		group("headline/", 5, summarized(headline())),
		group("wide/", 3, summarized(wide())),
		group("features/", 3, featureWorkloads()),
		group("memory/", 1, []workload{
			{name: "entry", title: "Bytes for an entry", measure: footprint, keys: 20_000, callers: 256,
				contenders: against([]contender{rueidisLocal, cacheLocal, goZeroPlain, sturdycLocal}, corralLocal)},
		}),
		group("drill/", 1, drills()),
	)
}

func summarized(members []workload) []workload {
	for i := range members {
		members[i].summarized = true
	}
	return members
}

func group(prefix string, rounds int, members []workload) []workload {
	for i := range members {
		w := &members[i]
		w.name, w.rounds = prefix+w.name, cmp.Or(w.rounds, rounds)
		if w.table == nil {
			w.table = plainRows
		}
	}
	return members
}

// serviceContenders have their local tiers on, but for go-zero, which has none.
var serviceContenders = slices.Concat(
	[]contender{corralLocal, corralShared},
	setAside(lags, rueidisLocal,
		contender{name: "go-redis/cache, autopipelined", library: libGoRedisCache, local: true, getFirst: true, autoPipeline: true},
		contender{name: "sturdyc, Get first, autopipelined", library: libSturdyc, local: true, getFirst: true, autoPipeline: true},
		goRedisLocal),
	setAside(refills, goZeroPlain))

func headline() []workload {
	rivals := []library{libRueidis, libSturdyc}
	return []workload{
		{name: "service", title: "A service: 4 instances with local tiers, Zipf over 10,000 keys, 1% writes, a 1 ms query", measure: writes,
			keys: 10_000, callers: 256, zipf: true, turns: 2, mix: mix{instances: 4, writeEvery: 100, queryTime: time.Millisecond},
			contenders: append(slices.Clone(serviceContenders), minimalLocal), rivals: rivals},
		{name: "service-http", title: "The service over HTTP: 64 clients, 2,000 rows in MariaDB, Redis 0.25 ms away", measure: overHTTP,
			keys: 2000, callers: 64, zipf: true, turns: 2, mix: mix{instances: 4, writeEvery: 100}, topology: nearLink,
			contenders: serviceContenders, rivals: rivals},
		{name: "local", title: "Local hits, Zipf over 10,000 keys, all cores", measure: hits, keys: 10_000, zipf: true,
			contenders: slices.Concat(localTiers, []contender{minimalLocal, minimalShared}, setAside("no cache", contender{name: "harness alone", library: libNone, local: true}))},
		{name: "redis", title: "Redis hits, 256 callers, even over 20,000 keys", measure: hits, keys: 20_000, callers: 256,
			contenders: slices.Concat(manyCallers, []contender{minimalPlain}, setAside("no cache", contender{name: "bare batching", library: libBatcher}))},
		{name: "single", title: "Redis hits, 1 caller, background context", measure: hits, keys: 2000, callers: 1,
			contenders: append(slices.Clone(oneCaller), bareGet)},
		{name: "single-deadline", title: "Redis hits, 1 caller, with a deadline", measure: hits, keys: 2000, callers: 1,
			context: withDeadline, contenders: append(slices.Clone(oneCaller), bareGet)},
		{name: "cold", title: "Cold misses, 256 callers, instant database", measure: misses, keys: 1_000_000, callers: 256,
			contenders: []contender{corralPlain, rueidisPlain, cachePlain, cachePiped, goZeroPlain, sturdycPiped, minimalPlain, bareProtocol}},
		{name: "wake", title: "End of a load to the last of 200 waiters on 8 instances", measure: wake, keys: 10_000, callers: 200,
			contenders: slices.Concat([]contender{corralPlain, rueidisTracks},
				setAside("each instance loads for itself", cachePlain, goZeroPlain, sturdycPlain),
				setAside("no cache", contender{name: "bare protocol", library: libBareWake}))},
		{name: "expiry", title: "Reads that wait for the database while 300 hot keys expire", measure: expiry, keys: 300,
			ttl: time.Second, rounds: 1, noRatio: true,
			contenders: against(setAside("not its defaults", contender{name: "sturdyc, early refreshes", library: libSturdyc, local: true, earlyRefresh: true}),
				corralPlain, rueidisLocal, cachePlain, goZeroPlain, sturdycLocal)},
		{name: "batch", title: "GetMany of 100 from Redis, 1 caller", measure: hits, keys: 5000, callers: 1, batch: 100,
			contenders: batchReaders},
	}
}

var batchReaders = against(
	setAside("it shows how much of the hand-written cost is the codec", contender{name: "MGET, msgpack", library: libMGET, fastCodec: true}),
	corralPlain, contender{name: "MGET, encoding/json", library: libMGET}, sturdycPlain)

// wide has the workloads that vary one thing at a time. Only a peer with the same guarantee counts as the best.
func wide() []workload {
	someWrites := mix{instances: 2, writeEvery: 20}
	nested := table[int64, order]{intKeys, nestedRows}
	sharing := []contender{corralShared, rueidisLocal, cacheLocal, sturdycLocal, sturdycGet}
	all := []workload{
		{name: "callers-8", title: "Redis hits, 8 callers", callers: 8},
		{name: "callers-4096", title: "Redis hits, 4,096 callers", callers: 4096, keys: 20_000},
		{name: "cancellable", title: "Redis hits, 256 callers with cancellable contexts", context: cancellable},
		{name: "cancellable-cold", title: "Cold misses, 256 callers with cancellable contexts", measure: misses, keys: 1_000_000,
			context: cancellable, contenders: against(setAside(refills, cachePiped, sturdycPiped), corralPlain, rueidisPlain)},
		{name: "hot-key", title: "One hot key, 256 callers, no local tier", keys: 1,
			contenders: against(setAside(joinsReads, cachePlain, goZeroPlain, sturdycPlain), corralPlain, rueidisPlain, cacheGetPiped)},
		{name: "value-20B", title: "Redis hits, values of 20 B", table: table[int64, tiny]{intKeys, tinyRows}},
		{name: "value-20KB", title: "Redis hits, values of 20 KB, 64 callers", table: rowsOf(20_000), keys: 1000, callers: 64},
		{name: "value-1MB", title: "Redis hits, values of 1 MB, 4 callers", table: rowsOf(1_000_000), keys: 32, callers: 4, contenders: oneCaller},
		{name: "nested", title: "Redis hits, nested values with maps", table: nested},
		{name: "nested-local", title: "Local hits, nested values with maps", table: nested, zipf: true,
			contenders: against(setAside("callers share its values", sturdycGet), corralLocal, rueidisLocal, cacheLocal)},
		{name: "string-keys", title: "Redis hits, string keys", table: table[string, row]{stringKeys, plainRows.valueShape}},
		{name: "string-keys-local", title: "Local hits, string keys", table: table[string, row]{stringKeys, plainRows.valueShape}, zipf: true, contenders: sharing},
		{name: "struct-keys", title: "Redis hits, struct keys", table: table[tenantKey, row]{structKeys, plainRows.valueShape}},
		{name: "struct-keys-local", title: "Local hits, struct keys", table: table[tenantKey, row]{structKeys, plainRows.valueShape}, zipf: true, contenders: sharing},
		{name: "million", title: "Redis hits, even over a million keys", keys: 1_000_000,
			contenders: []contender{corralPlain, rueidisPlain, cacheGetPiped}},
		{name: "writes", title: "5% writes, 256 callers on 2 instances, no local tier", measure: writes, mix: someWrites,
			contenders: against(setAside(refills, cachePiped, goZeroPlain, sturdycPiped), corralPlain, rueidisTracks)},
		{name: "writes-local", title: "5% writes, 256 callers on 2 instances, Zipf, local tiers", measure: writes, mix: someWrites, zipf: true, callers: 256,
			contenders: against(setAside(lags, rueidisLocal, cacheLocal, sturdycLocal, goRedisLocal), corralLocal)},
		{name: "cluster", title: "Redis hits, Cluster of 3", topology: threeShards},
		{name: "delay", title: "Redis hits, 256 callers, a link with 1 ms of delay each way", topology: slowLink, keys: 2000},
		{name: "delay-miss", title: "One miss, 1 caller, 1 ms each way", measure: oneMiss, topology: slowLink, callers: 1,
			contenders: append(against(setAside(refills, cachePlain, goZeroPlain, sturdycPlain), corralPlain, rueidisTracks), bareProtocol)},
		{name: "delay-invalidate", title: "One invalidation, 2 instances, 1 ms each way", measure: oneDelete, topology: slowLink, callers: 1,
			contenders: against(setAside(refills, cachePlain, goZeroPlain, sturdycPlain), corralPlain, rueidisTracks)},
		{name: "delay-invalidate-local", title: "One invalidation, 2 instances with local tiers, 1 ms each way", measure: oneDelete,
			topology: slowLink, callers: 1, rivals: []library{libRueidis},
			contenders: against(setAside(lags, rueidisLocal, cacheLocal, sturdycLocal, goRedisLocal), corralLocal)},
		{name: "tags", title: "Redis hits, tags on (no peer has any)", contenders: against(peersForMany, contender{name: "corral", tags: true})},
		{name: "metrics", title: "Redis hits, corral's metrics on", contenders: against(peersForMany, contender{name: "corral", metrics: true})},
		{name: "metrics-local", title: "Local hits, corral's metrics on", zipf: true, contenders: []contender{
			{name: "corral, shared values", local: true, shared: true, metrics: true}, sturdycLocal, sturdycGet}},
		{name: "batch-16", title: "GetMany of 100 from Redis, 16 callers", callers: 16, batch: 100, contenders: batchReaders},
	}
	for i := range all {
		w := &all[i]
		w.keys = cmp.Or(w.keys, 5000)
		if !w.zipf {
			w.callers = cmp.Or(w.callers, 256)
		}
		if w.measure == nil {
			w.measure = hits
		}
		if w.contenders == nil {
			w.contenders = manyCallers
		}
	}
	return all
}
