package fleet

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/corral/corral/internal/link"
)

// longDead is the silence after which no writer waits for a member. One that has only just lapsed may
// be renewing on a primary that was replaced a moment ago.
const longDead = 2 * Trust

// roster is the fleet's roster as a writer read it.
type roster struct {
	age     time.Duration // zero if there is none
	members []member      // those who may trust their memory
	readers []Profile     // those who are running or, if none is, the last who was
}

type member struct {
	field      string
	subscriber uint64
}

// parseRoster reads the reply of roster.lua.
func parseRoster(reply *link.Op) (r roster) {
	list, ttl := reply.Strings(), reply.Ints()
	clockAt := slices.Index(list, "clock") // no value is a word
	if clockAt < 0 || len(list)%2 != 0 || len(ttl) != 1 || ttl[0] < 0 {
		return r
	}
	clock, err := strconv.ParseInt(list[clockAt|1], 10, 64)
	if err != nil {
		return r
	}
	r.age = time.Duration(clock-ttl[0])*time.Millisecond + rosterLife

	var last Profile
	lastSilence := time.Duration(-1)
	for i := 0; i < len(list); i += 2 {
		field, line := list[i], list[i+1]
		kind, rest, _ := strings.Cut(field, ":")
		at, beat, _ := strings.Cut(line, " ")
		seen, _ := strconv.ParseInt(at, 10, 64)
		silence := max(0, r.age-time.Duration(seen)*time.Millisecond)
		first, second, _ := strings.Cut(rest, ":")
		id, _ := strconv.ParseUint(first, 16, 64)
		switch {
		case kind == "member" && (silence < Trust || silence < longDead && beat != "revoked"):
			r.members = append(r.members, member{field, id})
		case kind == "reader":
			lag, _ := strconv.ParseInt(second, 10, 64)
			profile := Profile{id, time.Duration(lag) * time.Millisecond}
			if silence < profileAlive {
				r.readers = append(r.readers, profile)
			} else if lastSilence < 0 || silence < lastSilence {
				last, lastSilence = profile, silence
			}
		}
	}
	if r.readers == nil && lastSilence >= 0 {
		r.readers = []Profile{last}
	}
	return r
}
