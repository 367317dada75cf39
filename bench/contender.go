package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/shamaton/msgpack/v3"
	"github.com/zeromicro/go-zero/core/logx"
)

type library int

const (
	libCorral library = iota
	libRueidis
	libGoRedisCache
	libGoZero
	libSturdyc
	libGoRedis // its own client-side cache
	libMGET
	libBatcher  // only the round trips, to show the floor under a Redis hit
	libBareMiss // the same for a miss
	libBareWake // the same for callers that wait for another instance's load
	libMinimal  // what corral's answers take, with nothing for failures
	libNone     // answers from a slice, to show what the harness costs
)

// contender is a library and the way it is set up.
type contender struct {
	name    string
	library library
	local   bool // with its in-process tier

	shared, tags, metrics bool // corral; minimal has shared too
	tracking              bool // rueidisaside: needed wherever callers wait for each other
	autoPipeline          bool // go-redis/cache and sturdyc
	getFirst              bool // the same two: try a plain Get before the read-through call
	earlyRefresh          bool // sturdyc
	fastCodec             bool // MGET
	features                   // corral

	// redisTimeout, unless zero, replaces corral's default, which a stalled machine can exceed.
	redisTimeout time.Duration

	// aside, unless empty, says why the contender is shown but does not count as the best peer.
	aside string
}

// site is where one instance runs.
type site struct {
	contender
	addrs    []string
	topology topology
	fleet    string // keeps this contender's keys apart from the others'
	member   int    // which instance of the fleet this is
	db       *database
	callers  int
	ttl      time.Duration // zero for the default
}

func (s site) lifetime() time.Duration { return cmp.Or(s.ttl, 10*time.Minute) }

// localEntries leaves every local tier room for all the rows.
func (s site) localEntries() int { return max(2*len(s.db.rows), 4096) }

// goRedis returns a new client. A pool of zero is go-redis's default.
func (s site) goRedis(pool int) redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: s.addrs, PoolSize: pool})
}

// peerRedis returns a client for a peer, and the commands to send through it.
func (s site) peerRedis() (redis.UniversalClient, redis.Cmdable, string, error) {
	pool, setup := 0, "go-redis defaults"
	if s.topology.delay() > 0 {
		pool, setup = s.callers, "a connection for each caller"
	}
	client := s.goRedis(pool)
	if !s.autoPipeline {
		return client, client, setup, nil
	}
	options, setup := redis.DefaultBlockingAutoPipelineOptions(), "go-redis's experimental AutoPipeline"
	if s.topology.delay() > 0 {
		options.FullDuplex, setup = true, setup+", full duplex"
	}
	pipeliner, err := client.AutoPipelineWithOptions(options)
	return client, pipeliner, setup, err
}

// instance is one cache with its own Redis client, as in one process. Rows are named by their index.
type instance struct {
	setup  string
	read   func(ctx context.Context, i int) (stamp, error)
	remove func(ctx context.Context, i int) error
	close  func()

	// verify is read, and compares the whole value.
	verify func(ctx context.Context, i int) error
	// readRange, unless nil, reads rows from..to-1 in one call and checks them.
	readRange func(ctx context.Context, from, to int) error
	// stored, unless nil, returns the key and bytes that the library would put in Redis for a row.
	stored func(i int) (string, []byte, error)
	// settle, unless nil, waits for the writes that reads have left running.
	settle func()
	// cached, unless nil, says whether a read of the row would be a hit, and loads nothing.
	cached func(ctx context.Context, i int) (bool, error)
	// removeRange, unless nil, deletes rows from..to-1.
	removeRange func(ctx context.Context, from, to int) error
	// beforeHits, unless nil, runs before each turn of hits.
	beforeHits func(ctx context.Context) error
	// tierLag is how long an idle local tier may take to learn of a write.
	tierLag time.Duration
}

// check reads row i and refuses any other.
func (in *instance) check(ctx context.Context, i int) (stamp, error) {
	s, err := in.read(ctx, i)
	if err == nil && s.id != int64(i) {
		err = wrongAnswer(i)
	}
	return s, err
}

func (in *instance) awaitWrites() {
	if in.settle != nil {
		in.settle()
	}
}

// awaitCached waits until the rows are hits. A miss may be answered before its value is stored.
func (in *instance) awaitCached(rows []int) error {
	if in.cached == nil {
		return nil
	}
	deadline := time.Now().Add(3 * time.Second)
	return together(len(rows), func(n int) error {
		for time.Now().Before(deadline) {
			hit, err := in.cached(context.Background(), rows[n])
			if hit || err != nil {
				return err
			}
			time.Sleep(100 * time.Microsecond)
		}
		return fmt.Errorf("row %d was read, but is not among the keys in Redis", rows[n])
	})
}

// span returns from..to-1.
func span(from, to int) []int {
	rows := make([]int, to-from)
	for n := range rows {
		rows[n] = from + n
	}
	return rows
}

func wrongAnswer(i int) error { return fmt.Errorf("wrong answer for row %d", i) }

// opener is a table, whatever its key and value types.
type opener interface {
	open(site) (*instance, error)
}

type table[K comparable, V any] struct {
	key keyShape[K]
	valueShape[V]
}

func (t table[K, V]) open(s site) (*instance, error) {
	return [...]func(site) (*instance, error){
		libCorral: t.corral, libRueidis: t.rueidisAside, libGoRedisCache: t.goRedisCache,
		libGoZero: t.goZero, libSturdyc: t.sturdyc, libGoRedis: t.clientSideCache, libMGET: t.mget,
		libBatcher: t.bareBatcher, libBareMiss: t.bareMiss, libBareWake: t.bareWake, libMinimal: t.minimal, libNone: t.noCache,
	}[s.library](s)
}

// texts returns every row's Redis key. Peers get theirs ready made, while corral spells its own as it reads.
func (t table[K, V]) texts(s site) []string {
	texts := make([]string, len(s.db.rows))
	for i := range texts {
		texts[i] = s.fleet + ":" + t.key.text(t.key.of(i))
	}
	return texts
}

// reading returns an instance that reads through get.
func (t table[K, V]) reading(setup string, get func(context.Context, int) (V, error)) *instance {
	return &instance{
		setup: setup,
		read: func(ctx context.Context, i int) (stamp, error) {
			v, err := get(ctx, i)
			return t.inspect(v), err
		},
		verify: func(ctx context.Context, i int) error {
			v, err := get(ctx, i)
			if s := t.inspect(v); err == nil && (s.id != int64(i) || !reflect.DeepEqual(v, t.build(s))) {
				return wrongAnswer(i)
			}
			return err
		},
	}
}

func (t table[K, V]) noCache(s site) (*instance, error) {
	values := make([]V, len(s.db.rows))
	for i := range values {
		values[i] = t.build(s.db.load(i))
	}
	in := t.reading("a slice of rows: the cost of picking a key and checking the answer",
		func(_ context.Context, i int) (V, error) { return values[i], nil })
	in.close = func() {}
	return in, nil
}

// The codec for peers that leave the choice to their user. It decodes row faster than goccy/go-json does.
const codecName = "shamaton/msgpack, structs as arrays"

var encode, decode = msgpack.MarshalAsArray, msgpack.UnmarshalAsArray

func (w workload) site(index, member int, addrs []string, db *database) site {
	return site{
		contender: w.contenders[index], addrs: addrs, topology: w.topology, fleet: "user" + strconv.Itoa(index),
		member: member, db: db, callers: w.callerCount(), ttl: w.ttl,
	}
}

// start opens the instances of one contender's fleet.
func (l *lab) start(w workload, index, instances int, db *database) (fleet, error) {
	var f fleet
	for member := range instances {
		in, err := w.table.open(w.site(index, member, l.addrs, db))
		if err != nil {
			f.close()
			return nil, err
		}
		f = append(f, in)
	}
	return f, nil
}

type fleet []*instance

func (f fleet) close() {
	for _, in := range f {
		in.close()
	}
}

func (f fleet) awaitWrites() {
	for _, in := range f {
		in.awaitWrites()
	}
}

type quietRedis struct{}

func (quietRedis) Printf(context.Context, string, ...any) {}

// silenceLibraries keeps logging out of both the tables and the timings.
func silenceLibraries() {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	redis.SetLogger(quietRedis{})
	logx.Disable()
}
