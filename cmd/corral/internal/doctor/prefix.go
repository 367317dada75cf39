package doctor

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/corral/corral/cmd/corral/internal/show"
	"github.com/corral/corral/internal/keyspace"
)

const (
	histogramSteps = 30
	// minPrefixKeys is the smallest group that is not folded into a shorter prefix.
	minPrefixKeys = 5
	maxSegments   = 3

	otherPrefix = "(other)"
)

// nameSegment is a part of a key that names a kind of thing, not one thing: "user", "v2" or "l10n".
var nameSegment = regexp.MustCompile(`^\{?([\pL_./-]{0,40}|\pL{1,12}\d{1,2}\pL{0,12})\}?$`)

// corralKey returns the likeliest reading of a key, if it looks like one of corral's.
func corralKey(key string) (keyspace.Key, bool) {
	readings := keyspace.Parse(key)
	if readings == nil {
		return keyspace.Key{}, false
	}
	return readings[0], true
}

// prefixOf returns up to the given number of a key's leading names, as a pattern.
func prefixOf(key string, segments int) string {
	if k, ok := corralKey(key); ok {
		return k.Pattern()
	}
	separators := ":"
	if !strings.Contains(key, separators) {
		separators = "_-./|#"
	}
	end := 0
	for range segments {
		length := strings.IndexAny(key[end:], separators)
		if length < 0 || !nameSegment.MatchString(key[end:end+length]) {
			break
		}
		end += length + 1
	}
	if end == 0 {
		return otherPrefix
	}
	return key[:end] + "*"
}

// summarize groups keys by the longest prefix that enough of them share. now is on the keys' clock.
func (s *Sample) summarize(keys expiries, now int64) {
	s.Keys = len(keys)
	groups, bookkeeping := map[string][]int64{}, map[string]bool{}
	for segments := maxSegments; segments >= 0; segments-- {
		members := map[string][]string{}
		for key := range keys {
			prefix := prefixOf(key, segments)
			members[prefix] = append(members[prefix], key)
		}
		for prefix, group := range members {
			if len(group) < minPrefixKeys && segments > 0 && groups[prefix] == nil {
				continue
			}
			for _, key := range group {
				groups[prefix] = append(groups[prefix], keys[key])
				if k, ok := corralKey(key); ok {
					s.corral++
					bookkeeping[prefix] = k.Bookkeeping
				}
				delete(keys, key)
			}
		}
	}
	s.Prefixes = make([]Prefix, 0, len(groups))
	for prefix, group := range groups {
		p := measure(prefix, group, now)
		p.bookkeeping = bookkeeping[prefix]
		s.Prefixes = append(s.Prefixes, p)
	}
	slices.SortFunc(s.Prefixes, func(a, b Prefix) int { return cmp.Or(b.Keys-a.Keys, cmp.Compare(a.Prefix, b.Prefix)) })
}

func measure(prefix string, times []int64, now int64) Prefix {
	p := Prefix{Prefix: show.Text(prefix, 60), Keys: len(times)}
	times = slices.DeleteFunc(times, func(t int64) bool { return t == noTTL })
	p.NoTTL = p.Keys - len(times)
	if len(times) == 0 {
		return p
	}
	for i := range times {
		times[i] = max(0, times[i]-now)
	}
	slices.Sort(times)
	p.LastInMS, p.Histogram = times[len(times)-1], make([]int, histogramSteps)
	first := 0
	for i, t := range times {
		p.Histogram[min(histogramSteps-1, int(float64(t)/float64(p.LastInMS+1)*histogramSteps))]++
		for t-times[first] >= 1000 {
			first++
		}
		if count := i - first + 1; count > p.Peak {
			p.Peak, p.PeakInMS = count, times[first]
		}
	}
	return p
}
