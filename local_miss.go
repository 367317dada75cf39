package corral

import (
	"context"

	"github.com/corral/corral/internal/flight"
)

// answerFromOthers is for a read that has missed the local tier while another read of its key is under way.
// That one is on a flight, or is looking at Redis and will then fill the tier or start a flight.
func (l *Loader[K, V]) answerFromOthers(ctx context.Context, key K, r *flight.Read, a *answer[V]) (bool, error) {
	answered, err := l.follow(ctx, key, r, a)
	if answered || err != nil {
		return answered, err
	}
	if waited := l.misses.AwaitLook(ctx, r); !waited {
		return false, ctx.Err()
	}
	if l.answerFromTier(ctx, key, a) {
		return true, nil
	}
	return l.follow(ctx, key, r, a)
}

func (l *Loader[K, V]) follow(ctx context.Context, key K, r *flight.Read, a *answer[V]) (bool, error) {
	joined, err := l.misses.Follow(ctx, r)
	if !joined || err != nil {
		return false, err
	}
	if r.Result == nil {
		l.keys.detach(key, r)
		if err := l.misses.FetchAgain(ctx, r); err != nil {
			return false, err
		}
	}
	l.answerFromFlight(r.Result, a)
	return true, nil
}
