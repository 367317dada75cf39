package corral

import (
	"context"
	"errors"
	"time"

	"github.com/corral/corral/internal/mono"
	"github.com/corral/corral/internal/store"
)

// answerFromRedis settles r if what Redis held is all that the caller wants.
func (l *Loader[K, V]) answerFromRedis(ctx context.Context, r *read[K, V], want goal, first bool) bool {
	v := &r.view
	if v.Err != nil {
		return l.answerWithoutRedis(ctx, r, want)
	}
	if v.Damaged {
		l.damaged(errors.New("the key holds something that is not an entry"))
	}
	record := v.Record()
	if first && want == wantReload {
		r.known = [2]uint64{v.Holder(), tokenOf(record)}
	}
	busy := want == wantRenew && (v.Holder() != 0 || v.BackingOff())
	if record == nil {
		return busy
	}
	term := l.termOf(record)
	switch {
	case want == wantReload:
		return false
	case want.background() && v.Now >= term.due:
		return busy
	case v.Now >= term.ends:
		return false
	}
	held := held[V]{null: record.Null}
	if want != wantWarm && !l.decode(record, &held) {
		return false
	}
	r.info = Info{Source: FromRedis, Age: ageOf(record, v.Now), Stale: v.Now >= term.expires}
	if held.null {
		r.err = l.nulls.err
	}
	if l.local != nil && want != wantWarm && l.keepLocally(r.key, &held, r.mark, term, v.Left) {
		l.handOver(&held, &r.answer) // the tier has the original
	} else {
		r.value = held.value
	}
	if !want.background() {
		l.countHit(EventRedisHit, held.null, r.info.Stale)
		if v.Now >= term.due && v.Holder() == 0 && !v.BackingOff() {
			l.refreshSoon(ctx, r.key, time.Duration(term.expires-v.Now)*time.Millisecond)
		}
	}
	return true
}

// answerWithoutRedis settles r if it should not go to the database now that Redis has failed it.
func (l *Loader[K, V]) answerWithoutRedis(ctx context.Context, r *read[K, V], want goal) bool {
	barred := errors.Is(r.view.Err, store.ErrPendingInvalidation)
	if !barred {
		l.redisFailed(r.view.Err)
	}
	if want.background() {
		r.err = l.wrap("reading Redis", r.view.Err) // a load would be wasted
		return true
	}
	cutOff := !barred || l.store.Link.NodesDown() > 0
	return l.local != nil && cutOff && l.answerFromLocal(ctx, r.key, mono.Now(), l.outageTTL, &r.answer)
}

// handOver gives a caller its answer from a value that others hold too.
func (l *Loader[K, V]) handOver(h *held[V], a *answer[V]) {
	switch {
	case h.null:
		a.err = l.nulls.err
	case l.codec.shareable:
		a.value = h.value
	default:
		if a.err = l.codec.copyOut(&a.value, h); a.err != nil {
			a.err = l.wrap("copying the value", a.err)
		}
	}
}
