package corralbinlog

import "slices"

// maxChanges bounds, in bytes, the keys of one transaction: about 100,000 numbers.
const maxChanges = 8 << 20

// cause is why a target is cleared. docs/binlog.md explains each.
type cause string

const (
	clearRule       cause = "rule"
	noPosition      cause = "no_position"
	lostPosition    cause = "lost_position"
	backlog         cause = "backlog"
	failover        cause = "failover"
	crash           cause = "crash"
	schemaChange    cause = "schema_change"
	statementEvent  cause = "statement"
	partialImage    cause = "partial_image"
	unloggedCascade cause = "cascade"
	tooLarge        cause = "too_large"
	unknownXA       cause = "xa"
	undecodable     cause = "undecodable"
	refusedKey      cause = "refused_key"
)

var causes = []cause{
	clearRule, noPosition, lostPosition, backlog, failover, crash, schemaChange, statementEvent,
	partialImage, unloggedCascade, tooLarge, unknownXA, undecodable, refusedKey,
}

// changes is what must be invalidated. Its size is bounded: keys that do not fit become a Clear.
type changes struct {
	keys   map[*Rule]keySet
	clears map[Target][]cause
	size   int
}

func (c *changes) empty() bool { return len(c.keys) == 0 && len(c.clears) == 0 }

func (c *changes) isCleared(r *Rule) bool { return c.clears[r.target] != nil }

// grow lets add put keys in the rule's set, unless its target is cleared anyway.
func (c *changes) grow(r *Rule, add func(keySet)) {
	if c.isCleared(r) {
		return
	}
	if c.keys == nil {
		c.keys = map[*Rule]keySet{}
	}
	set := c.keys[r]
	if set == nil {
		set = r.newSet()
		c.keys[r] = set
	}
	before := set.bytes()
	add(set)
	c.size += set.bytes() - before
	for c.size > maxChanges {
		c.clear(tooLarge, c.largest())
	}
}

func (c *changes) largest() (largest *Rule) {
	for r, set := range c.keys {
		if largest == nil || set.bytes() > c.keys[largest].bytes() {
			largest = r
		}
	}
	return largest
}

func (c *changes) clear(why cause, rules ...*Rule) {
	for _, r := range rules {
		c.clearTarget(r.target, why)
	}
}

func (c *changes) clearTarget(target Target, reasons ...cause) {
	if c.clears == nil {
		c.clears = map[Target][]cause{}
	}
	for _, why := range reasons {
		if !slices.Contains(c.clears[target], why) {
			c.clears[target] = append(c.clears[target], why)
		}
	}
	for r, set := range c.keys {
		if r.target == target {
			c.size -= set.bytes()
			delete(c.keys, r)
		}
	}
}

// dropKeys turns every key into a Clear.
func (c *changes) dropKeys() {
	for r := range c.keys {
		c.clear(tooLarge, r)
	}
}

func (c *changes) merge(other *changes) {
	for target, reasons := range other.clears {
		c.clearTarget(target, reasons...)
	}
	for r, set := range other.keys {
		c.addAll(r, set)
	}
}

func (c *changes) addAll(r *Rule, keys keySet) {
	c.grow(r, func(set keySet) { set.merge(keys) })
}
