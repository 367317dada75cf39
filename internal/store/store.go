// Package store is the protocol for entries in Redis, on bytes: look up, take the lease, renew it,
// fill or release, and invalidate. Every write is checked against the lease's token, so a load
// that began before an invalidation can never store its result after it.
package store

import (
	_ "embed"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
)

var (
	//go:embed claim.lua
	claimSource string
	//go:embed renew.lua
	renewSource string
	//go:embed wait.lua
	waitSource string
	//go:embed settle.lua
	settleSource string
	//go:embed drop.lua
	dropSource string
	//go:embed generation.lua
	generationSource string
	//go:embed outlive.lua
	outliveSource string
	//go:embed shorten.lua
	shortenSource string
	//go:embed allowance.lua
	allowanceSource string

	claimScript      = link.NewScript(claimSource)
	renewScript      = link.NewScript(renewSource)
	waitScript       = link.NewScript(waitSource)
	settleScript     = link.NewListScript(settleSource)
	dropScript       = link.NewScript(dropSource).Alone()
	generationScript = link.NewScript(generationSource)
	outliveScript    = link.NewScript(outliveSource)
	shortenScript    = link.NewScript(shortenSource)
	allowanceScript  = link.NewScript(allowanceSource)
)

// ErrFull reports a value that Redis would not take.
var ErrFull = errors.New("the value was refused, as by a Redis that is out of memory")

// Config says whose entries a Store handles.
type Config struct {
	Link  *link.Link
	Space *keyspace.Space
	// Shape selects this build's record in an entry.
	Shape uint64
	// Lease is how long a lease stands without renewal.
	Lease time.Duration
	// LoadTime is the longest a load may take. Generations outlive entries by more than that.
	LoadTime time.Duration
	// ReadTTL makes Lookup ask how long each key has left.
	ReadTTL bool
	// LastVoid, if set, returns the Unix millisecond at which a node's generations were last deleted
	// because it had come back with older data.
	LastVoid func() int64
	// ReplicaLag is this reader's. It also counts from the last void, which stands for any write that Redis has lost.
	ReplicaLag time.Duration
}

// Store reads and writes the entries of one fleet.
type Store struct {
	Config
	// These are boxed once, for commands. Nothing is ever stored under anchor.
	leaseMS, anchor any

	copies   atomic.Pointer[copyChoice]
	extended [256]atomic.Pointer[extension]

	mu      sync.Mutex
	orphans []link.Op
}

// New returns a store.
func New(config Config) *Store {
	return &Store{Config: config, leaseMS: config.Lease.Milliseconds(), anchor: config.Space.Home("anchor")}
}

// newToken returns a number that no other lease has had. It is never zero.
func newToken() uint64 { return rand.Uint64() | 1 }

// opList is memory for the ops of one call, which is used again.
type opList struct{ ops []link.Op }

var opLists = sync.Pool{New: func() any { return new(opList) }}

func newOpList() *opList { return opLists.Get().(*opList) }

func (l *opList) release() {
	clear(l.ops)
	l.ops = l.ops[:0]
	opLists.Put(l)
}
