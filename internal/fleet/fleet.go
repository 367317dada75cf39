// Package fleet lets instances keep copies in memory that no write can outrun.
//
// A member, an instance with a local tier or a Bloom filter, renews a line in a roster in Redis and
// trusts its memory until Trust after it sent the last renewal. A writer publishes its change and
// waits for every member in the roster to acknowledge. It marks the line of one that stays silent,
// and waits out that member's trust; the next renewal then tells the member to drop what it holds.
// Messages thus make writes fast, and only the roster makes them right.
package fleet

import (
	"context"
	_ "embed"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/corral/corral/internal/keyspace"
	"github.com/corral/corral/internal/link"
	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/tasks"
)

// Trust is how long a renewal lasts. Every instance, and beat.lua, must agree on it.
const Trust = time.Second

const (
	trustMargin     = Trust / 20 // for clocks that tick at different rates
	memberBeat      = Trust / 4
	profileBeat     = 2 * time.Second
	retryBeat       = 50 * time.Millisecond
	pubSubLostAfter = 2 * time.Second
	rosterLife      = 24 * time.Hour // as in the scripts
	profileAlive    = 3 * profileBeat
)

var (
	//go:embed beat.lua
	beatSource string
	//go:embed revoke.lua
	revokeSource string
	//go:embed roster.lua
	rosterSource string

	beatScript   = link.NewScript(beatSource)
	revokeScript = link.NewScript(revokeSource)
	rosterScript = link.NewScript(rosterSource).Alone()
)

// Profile is what a reader needs writers to know about it.
type Profile struct {
	KeyEncoding uint64 // the signature of its keys' text
	Lag         time.Duration
}

// Config describes one instance.
type Config struct {
	Link  *link.Link
	Space *keyspace.Space
	// Reader is nil for an instance that only writes.
	Reader *Profile
	// Member says that the instance holds copies in memory.
	Member bool
	// Apply takes the fleet's messages, and All when some may have been missed. It must not block.
	Apply func(Message)
	// PubSubLost is told once when Redis answers but no subscription can be had, and nil when one can.
	PubSubLost func(reason error)
}

// Fleet is one instance's part in the fleet.
type Fleet struct {
	Config
	roster, changes, wake string
	channels              []string
	id                    uint64

	trustUntil atomic.Int64
	hub        atomic.Pointer[hub]
	wakeUp     chan struct{}
	stop       context.CancelFunc
	stopped    chan struct{}
	joined     chan struct{}
	markJoined func()

	// The rest belongs to the goroutine that beats.
	beats, confirmedBeat uint64
	hubLosses            uint64
	profileDue           time.Duration
	unsubscribedSince    time.Duration
	lossReported         bool
}

// New returns an instance's part in the fleet, which does nothing until Join.
func New(config Config) *Fleet {
	f := &Fleet{
		Config: config, id: rand.Uint64(),
		roster: config.Space.Home("roster"), changes: config.Space.Home("changes"), wake: config.Space.Home("wake"),
		wakeUp: make(chan struct{}, 1), stopped: make(chan struct{}), joined: make(chan struct{}),
	}
	f.markJoined = sync.OnceFunc(func() { close(f.joined) })
	f.channels = []string{f.wake}
	if f.Member {
		f.channels = append(f.channels, f.changes)
	}
	return f
}

// Join starts to take part. It returns once that has worked, or failed, or taken a Redis timeout.
func (f *Fleet) Join() {
	ctx, stop := context.WithCancel(context.Background())
	f.stop = stop
	go func() {
		defer close(f.stopped)
		for pause := f.beat(ctx); tasks.Sleep(ctx, pause, f.wakeUp); {
			pause = f.beat(ctx)
		}
		f.leave()
	}()
	tasks.Sleep(ctx, min(f.Link.Timeout(), Trust), f.joined)
}

// Trusted reports whether every acknowledged change has been applied here. now is on the mono clock.
func (f *Fleet) Trusted(now time.Duration) bool { return int64(now) < f.trustUntil.Load() }

func (f *Fleet) subscriptionChanged() { tasks.Signal(f.wakeUp) }

// beat renews this instance's lines in the roster and returns the time to the next beat.
func (f *Fleet) beat(ctx context.Context) time.Duration {
	h, err := f.followHome(ctx)
	if err != nil {
		return retryBeat
	}
	if f.profileDue <= mono.Now() {
		if f.Link.One(beatScript.On(f.roster, f.profileField(), "", "")).Err != nil {
			f.markJoined()
			return retryBeat
		}
		f.profileDue = mono.Now() + profileBeat
	}
	subscribed, problem := h.subscribed(f.channels...), h.lastProblem()
	f.watchSubscription(subscribed, problem)
	if !subscribed {
		// Renewing would make every writer wait for an acknowledgement that cannot come.
		f.trustUntil.Store(0)
		if problem != nil {
			f.markJoined()
		}
		return memberBeat
	}
	defer f.markJoined()
	if !f.Member {
		return memberBeat
	}

	f.beats++
	sent := mono.Now()
	op := f.Link.One(beatScript.On(f.roster, memberField(h.id, f.id), f.confirmedBeat, f.beats).Once())
	if op.Err != nil {
		return retryBeat
	}
	if op.Int() == 0 {
		f.Apply(Message{Kind: All})
		f.profileDue = 0 // the roster may be a new one
	}
	f.confirmedBeat = f.beats
	f.trustUntil.Store(int64(sent + Trust - trustMargin))
	return memberBeat
}

// followHome returns the hub on the node that holds the roster, and moves there if need be.
func (f *Fleet) followHome(ctx context.Context) (*hub, error) {
	node, err := f.Link.Route(ctx, f.roster)
	if err != nil {
		return nil, err
	}
	h := f.hub.Load()
	if h == nil || h.client != node.Client() {
		old := h
		if h, err = attach(node.Client(), f); err != nil {
			return nil, err
		}
		f.hub.Store(h)
		f.hubLosses = h.losses.Load()
		if old != nil {
			f.leaveHub(old)
		}
	}
	if losses := h.losses.Load(); losses != f.hubLosses {
		f.hubLosses, f.confirmedBeat, f.profileDue = losses, 0, 0
		node.NoteRestart()
	}
	return h, nil
}

func (f *Fleet) watchSubscription(subscribed bool, problem error) {
	now := mono.Now()
	switch {
	case subscribed:
		if f.lossReported {
			f.PubSubLost(nil)
		}
		f.unsubscribedSince, f.lossReported = 0, false
	case f.unsubscribedSince == 0 || f.Link.NodesDown() > 0:
		f.unsubscribedSince = now
	}
	if !subscribed && !f.lossReported && problem != nil && (isRefusal(problem) || now-f.unsubscribedSince > pubSubLostAfter) {
		f.lossReported = true
		f.PubSubLost(problem)
	}
}

func (f *Fleet) profileField() string {
	if f.Reader == nil {
		return "writer" // it keeps the roster old enough to be believed
	}
	return fmt.Sprintf("reader:%x:%d", f.Reader.KeyEncoding, f.Reader.Lag.Milliseconds())
}

func memberField(hubID, memberID uint64) string {
	return "member:" + strconv.FormatUint(hubID, 16) + ":" + strconv.FormatUint(memberID, 16)
}

func (f *Fleet) leave() {
	if h := f.hub.Load(); h != nil {
		f.leaveHub(h)
	}
}

func (f *Fleet) leaveHub(h *hub) {
	f.trustUntil.Store(0)
	if f.Member {
		f.Link.One(link.Command(f.roster, "hdel", f.roster, memberField(h.id, f.id)))
	}
	h.detach(f)
}

// Close leaves the fleet, so that no writer waits for this instance. It waits at most limit.
func (f *Fleet) Close(limit time.Duration) {
	f.stop()
	tasks.Sleep(context.Background(), limit, f.stopped)
}
