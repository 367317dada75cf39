package link

import (
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"sync"
	"sync/atomic"
)

// Op is one request about one key and, once it is done, its reply.
type Op struct {
	Key string
	Err error
	// Text is the reply if it is a string. A read of a key that holds no string gives "".
	Text string
	// Reply is the reply to a command or script, as go-redis decodes it; nil stands for null.
	Reply any
	// Server is the ServerID of the connection on which the reply came.
	Server string
	// AnsweredAt is the Unix millisecond at which it came.
	AnsweredAt int64

	script *Script
	args   []any
	link   *Link
	call   *call
	size   int32  // the bytes that it is expected to move
	trip   uint32 // the number of the round trip that answered it
	place  uint16 // of its command in that round trip

	attempts, redirects uint8

	once       bool
	ttl        bool
	onEach     bool // args are the script's keys
	batched    bool // its call has many ops
	sendSource bool // Redis did not take the script's digest
	alone      bool // Redis refused it in a command of several keys
	asking     bool // it follows an ASK redirect
}

// Read returns an op that fetches the string under key. Reads that leave together share one reply.
func Read(key string) Op { return Op{Key: key} }

// ReadTTL returns an op that asks how many milliseconds key has left. Those that leave together share one reply.
func ReadTTL(key string) Op { return Op{Key: key, ttl: true} }

// Command returns an op that sends args to the node that holds key.
func Command(key string, args ...any) Op { return Op{Key: key, args: args} }

// Once returns o as an op that is never sent again after it may have reached Redis.
func (o Op) Once() Op {
	o.once = true
	return o
}

// Int returns the reply if it is an integer, and otherwise zero.
func (o *Op) Int() int64 {
	n, _ := o.Reply.(int64)
	return n
}

// Ints returns the integers in a reply that is a list.
func (o *Op) Ints() []int64 { return itemsOf[int64](o.Reply) }

// Strings returns the strings in a reply that is a list.
func (o *Op) Strings() []string { return itemsOf[string](o.Reply) }

func itemsOf[T any](reply any) []T {
	list, _ := reply.([]any)
	items := make([]T, 0, len(list))
	for _, item := range list {
		if typed, ok := item.(T); ok {
			items = append(items, typed)
		}
	}
	return items
}

// Again returns a new op with the same request.
func (o *Op) Again() Op {
	return Op{Key: o.Key, script: o.script, args: o.args, onEach: o.onEach, ttl: o.ttl}
}

func (o *Op) isRead() bool { return o.script == nil && o.args == nil && !o.ttl }

func (o *Op) payloadSize() (size int) {
	for _, arg := range o.args {
		if b, ok := arg.([]byte); ok {
			size += len(b)
		}
	}
	return size
}

// finish hands o back to its caller, who may reuse it at once.
func (o *Op) finish(err error) {
	o.Err = err
	if o.call != nil {
		o.call.countDown()
	}
}

func failOps(ops []Op, err error) {
	for i := range ops {
		ops[i].finish(err)
	}
}

func finishAll(ops []*Op, err error) {
	for _, op := range ops {
		op.finish(err)
	}
}

// FirstError returns the first error among ops.
func FirstError(ops []Op) error {
	for i := range ops {
		if ops[i].Err != nil {
			return ops[i].Err
		}
	}
	return nil
}

// InOrder reports whether ops ran once, in one round trip and in the order given. Any one of them may be
// sent again by itself, as when Redis lacks its script, and all of them after a connection has broken.
func InOrder(ops []Op) bool {
	for i := range ops {
		op, previous := &ops[i], &ops[max(0, i-1)]
		if op.trip == 0 || op.attempts > 0 || op.trip != previous.trip || op.place < previous.place {
			return false
		}
	}
	return true
}

// call is a caller waiting for its ops.
type call struct {
	left atomic.Int32
	done chan struct{}
	then func() // see Pending.Then
}

func (c *call) countDown() {
	if left := c.left.Add(-1); left > 0 {
		return
	}
	then := c.then // c may be reused as soon as it is done
	c.done <- struct{}{}
	if then != nil {
		then()
	}
}

var calls = sync.Pool{New: func() any { return &call{done: make(chan struct{}, 1)} }}

func newCall(ops []Op) *call {
	c := calls.Get().(*call)
	c.left.Store(int32(len(ops)))
	for i := range ops {
		ops[i].call = c
	}
	return c
}

//go:embed each.lua
var eachSource string

// Script is a Lua function of one key. Calls that leave together run in one EVALSHA where the
// topology allows it.
type Script struct {
	source, digest string
	alone          bool
}

// NewScript takes Lua source that defines `local function step(key, ...)`, with at most four more
// arguments and the same number of them in every call.
func NewScript(step string) *Script { return NewListScript(step + eachSource) }

// NewListScript takes Lua source that goes through KEYS itself, and returns a list with a reply for each.
func NewListScript(source string) *Script {
	digest := sha1.Sum([]byte(source))
	return &Script{source: source, digest: hex.EncodeToString(digest[:])}
}

// Alone makes every call of s a command of its own. A sharding proxy runs a script wherever its
// first key lives, and a delete must not miss.
func (s *Script) Alone() *Script {
	s.alone = true
	return s
}

// On returns an op that runs s on key.
func (s *Script) On(key string, args ...any) Op { return Op{Key: key, script: s, args: args} }

// OnEach returns an op that runs s on each of keys, which are strings, in one command and with no
// further arguments. Its reply is a list. A Redis with several shards may refuse it.
func (s *Script) OnEach(keys []any) Op {
	return Op{Key: keys[0].(string), script: s, args: keys, onEach: true}
}
