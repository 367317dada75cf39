package link

import (
	"errors"
	"fmt"
	"os"

	"github.com/redis/go-redis/v9"
)

var (
	errBacklog   = errors.New("too many requests are queued for Redis")
	errSilent    = fmt.Errorf("nothing arrived in time: %w", os.ErrDeadlineExceeded)
	errTooSlow   = fmt.Errorf("the round trip is far slower than its size explains: %w", os.ErrDeadlineExceeded)
	errNotReady  = errors.New("the client's credentials, its hooks or the check of a new connection take too long")
	errAbandoned = errors.New("the caller gave up")
	errReplica   = errors.New("it is a replica, and takes no writes")
	errReplaced  = errors.New("another server has taken its place")
	errExpired   = errors.New("the connection is no longer needed")
	errDiscarded = errors.New("go-redis discarded the connection")
)

// brokenError is a failure of the network, or of the server at its other end.
type brokenError struct{ error }

func (e brokenError) Unwrap() error { return e.error }

// unserved is the error of an op that Redis did not answer, even if the cause is a reply, such as
// the refusal of a login.
type unserved struct{ error }

func (e unserved) Unwrap() error { return e.error }

// Refused reports whether err is Redis's reply to an op, as opposed to the lack of one.
func Refused(err error) bool {
	if err == redis.Nil { //nolint:errorlint // the common case, which go-redis never wraps
		return true
	}
	return !isA[unserved](err) && isA[redis.Error](err)
}

// serversFault tells the server's trouble from that of the user's client, such as a credentials
// provider, a hook or a limiter that fails.
func serversFault(err error) bool {
	return isA[brokenError](err) || isA[redis.Error](err) || errors.Is(err, errReplica) || errors.Is(err, errSilent)
}

func isA[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}
