package value

import (
	"errors"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tinylib/msgp/msgp"

	"github.com/corral/corral/internal/value/mem"
)

// A time is an array of the first so many of: seconds, nanoseconds, offset, abbreviation, location.
const (
	utcItems     = 2
	fixedItems   = 4
	locatedItems = 5
)

const (
	localName = "Local"
	// The cache of locations is thinned at maxZones, and takes no name longer than maxZoneName.
	maxZones    = 4096
	maxZoneName = 64
	// fixedZoneSize is what time.FixedZone allocates.
	fixedZoneSize = 160
)

var errTime = errors.New("malformed time")

func appendTime(b []byte, t time.Time) []byte {
	location := t.Location()
	items, name := uint32(locatedItems), localName
	switch location {
	case time.UTC:
		items = utcItems
	case time.Local:
	default:
		name = location.String()
		if start, end := t.ZoneBounds(); start.IsZero() && end.IsZero() {
			if abbreviation, _ := t.Zone(); abbreviation == name {
				items = fixedItems
			}
		}
	}
	b = msgp.AppendInt64(msgp.AppendArrayHeader(b, items), t.Unix())
	b = msgp.AppendInt(b, t.Nanosecond())
	if items >= fixedItems {
		abbreviation, offset := t.Zone()
		b = msgp.AppendString(msgp.AppendInt(b, offset), abbreviation)
	}
	if items == locatedItems {
		b = msgp.AppendString(b, name)
	}
	return b
}

// appendLocation writes a location as some time in it.
func appendLocation(b []byte, location *time.Location) []byte {
	if location == nil {
		return msgp.AppendNil(b)
	}
	return appendTime(b, time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC).In(location))
}

func (d *decoder) decodeLocation(into **time.Location) bool {
	var t time.Time
	ok := d.decodeTime(&t)
	*into = t.Location()
	return ok
}

func (d *decoder) decodeInt64(into *int64) bool {
	i, rest, err := msgp.ReadInt64Bytes(d.rest)
	*into = i
	return d.advance(rest, err)
}

func (d *decoder) decodeTime(into *time.Time) bool {
	var seconds, nanoseconds int64
	items, rest, err := msgp.ReadArrayHeaderBytes(d.rest)
	if !d.advance(rest, err) || !d.decodeInt64(&seconds) || !d.decodeInt64(&nanoseconds) {
		return false
	}
	if nanoseconds < 0 || nanoseconds >= int64(time.Second) {
		return d.fail(errTime)
	}
	*into = time.Unix(seconds, nanoseconds).UTC()
	switch items {
	case utcItems:
		return true
	case fixedItems, locatedItems:
		return d.decodeZone(into, items == locatedItems)
	}
	return d.fail(errTime)
}

// decodeZone moves *t to its location if this machine knows it and agrees on the offset, or else to a fixed zone.
func (d *decoder) decodeZone(t *time.Time, located bool) bool {
	var offset int64
	var abbreviation, name string
	if !d.decodeInt64(&offset) || !read(d, &abbreviation, readName) || (located && !read(d, &name, readName)) {
		return false
	}
	if located {
		*t = t.In(namedLocation(name))
		if here, hereOffset := t.Zone(); here == abbreviation && int64(hereOffset) == offset {
			return true
		}
	}
	*t = t.In(zone{name: abbreviation, offset: int(offset), fixed: true}.location())
	if len(abbreviation) > maxZoneName || zones.overflowed.Load() { // the time may be all that keeps its zone alive
		d.allocatedBytes(fixedZoneSize)
		d.allocatedBytes(len(abbreviation))
	}
	return true
}

// readName reads a string that is not kept, and so may be a view of the input.
func readName(b []byte) (string, []byte, error) {
	name, rest, err := msgp.ReadStringZC(b)
	return mem.String(name), rest, err
}

func namedLocation(name string) *time.Location {
	if name == localName {
		return time.Local
	}
	return zone{name: name}.location()
}

// zone names a fixed zone, or a location in the time zone database.
type zone struct {
	name   string
	offset int
	fixed  bool
}

// zones spares each decoded time an allocation or a file read.
var zones = struct {
	sync.RWMutex
	known      map[zone]*time.Location
	overflowed atomic.Bool
}{known: map[zone]*time.Location{}}

// location returns UTC for a name that the database lacks.
func (z zone) location() *time.Location {
	zones.RLock()
	location := zones.known[z]
	zones.RUnlock()
	if location != nil {
		return location
	}

	z.name = strings.Clone(z.name)
	location = time.UTC
	if z.fixed {
		location = time.FixedZone(z.name, z.offset)
	}
	if len(z.name) > maxZoneName {
		return location
	}
	if !z.fixed {
		if loaded, err := time.LoadLocation(z.name); err == nil {
			location = loaded
		}
	}
	zones.Lock()
	defer zones.Unlock()
	if len(zones.known) >= maxZones {
		// Those from the database stay: they are few, and too large for each value to have its own.
		maps.DeleteFunc(zones.known, func(z zone, l *time.Location) bool { return z.fixed || l == time.UTC })
		zones.overflowed.Store(true)
	}
	zones.known[z] = location
	return location
}
