package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/corral/corral/cmd/corral/internal/show"
	"github.com/corral/corral/cmd/corral/internal/target"
)

// node is one Redis primary under watch.
type node struct {
	Node
	target *target.Redis
	client *redis.Client
	info   map[string]string // from the last probe that was answered
	err    error             // from the last probe
	took   []time.Duration
}

type nodes []*node

func newNode(to *target.Redis, addr string) *node {
	return &node{Node: Node{Addr: show.Text(addr, 100)}, target: to, client: to.Client(addr)}
}

// discover returns the server named or, if it belongs to a cluster, the cluster's primaries, each probed once.
func discover(ctx context.Context, to *target.Redis) (nodes, error) {
	seed := newNode(to, to.Addr())
	seed.probe(ctx)
	if seed.info["cluster_enabled"] != "1" {
		if err := seed.misuse(); err != nil {
			seed.client.Close()
			return nil, err
		}
		return nodes{seed}, nil
	}

	defer seed.client.Close()
	table, err := seed.client.ClusterNodes(ctx).Result()
	if err != nil {
		text, _ := to.Explain(err)
		return nil, fmt.Errorf("listing the cluster's nodes at %s: %s", seed.Addr, text)
	}
	var primaries nodes
	for _, addr := range slotOwners(table, to.Addr()) {
		primaries = append(primaries, newNode(to, addr))
	}
	if len(primaries) == 0 {
		return nil, fmt.Errorf("the cluster at %s has no slots assigned", seed.Addr)
	}
	primaries.each(func(_ int, n *node) { n.probe(ctx) })
	for _, n := range primaries {
		if err := n.misuse(); err != nil {
			primaries.close()
			return nil, err
		}
	}
	return primaries, nil
}

// slotOwners reads CLUSTER NODES, whose lines are: id ip:port@bus[,hostname] flags, five more fields, slots.
func slotOwners(table, seed string) (addrs []string) {
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) <= 8 {
			continue
		}
		addr, _, _ := strings.Cut(fields[1], "@")
		if colon := strings.LastIndexByte(addr, ':'); strings.Contains(fields[2], "myself") {
			addr = seed // known to work from here, and a lone node does not know its own IP
		} else if colon >= 0 {
			addr = net.JoinHostPort(addr[:colon], addr[colon+1:])
		}
		addrs = append(addrs, addr)
	}
	slices.Sort(addrs)
	return addrs
}

// misuse returns an error if the last probe shows that the node cannot be examined as asked.
func (n *node) misuse() error {
	if n.err != nil {
		if text, outage := n.target.Explain(n.err); !outage {
			return fmt.Errorf("cannot examine Redis at %s: %s", n.Addr, text)
		}
	}
	if cmp.Or(n.info["redis_mode"], n.info["server_mode"]) == "sentinel" {
		return fmt.Errorf("%s is a sentinel: name the primary instead, such as %s",
			n.Addr, show.Text(attribute(n.info["master0"], "address"), 100))
	}
	return nil
}

// probe reads the node's counters, and returns what changed since they were last read.
func (n *node) probe(ctx context.Context) (change Counters) {
	start, before, run := time.Now(), n.counters(), n.info["run_id"]
	var text string
	n.Probes++
	text, n.err = n.client.Info(ctx, "all").Result()
	if n.err != nil {
		n.Failed++
		n.Error, _ = n.target.Explain(n.err)
		return Counters{Keys: before.Keys}
	}
	n.took = append(n.took, time.Since(start))
	previous := n.info
	n.info = map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			n.info[name] = value
		}
	}
	if n.info["loading"] == "1" { // INFO is among the few commands that work meanwhile
		n.Failed++
		n.Error = "it is loading its data and refuses reads"
	}
	now := n.counters()
	if previous == nil {
		return Counters{Keys: now.Keys}
	}
	n.Restarted = n.Restarted || run != n.info["run_id"]
	// A restart or CONFIG RESETSTAT sets counters back.
	return Counters{
		Hits: max(0, now.Hits-before.Hits), Misses: max(0, now.Misses-before.Misses),
		Expired: max(0, now.Expired-before.Expired), Evicted: max(0, now.Evicted-before.Evicted), Keys: now.Keys,
		calls: countCalls(func(command string) int64 { return max(0, callsOf(n.info, command)-callsOf(previous, command)) }),
	}
}

func number(text string) int64 {
	value, _ := strconv.ParseInt(text, 10, 64) // absent means none
	return value
}

func callsOf(info map[string]string, command string) int64 {
	return number(attribute(info["cmdstat_"+command], "calls"))
}

func (n *node) counters() Counters {
	return Counters{
		Hits: number(n.info["keyspace_hits"]), Misses: number(n.info["keyspace_misses"]),
		Expired: number(n.info["expired_keys"]), Evicted: number(n.info["evicted_keys"]),
		Keys:  number(attribute(n.info["db"+strconv.Itoa(n.target.DB())], "keys")),
		calls: countCalls(func(command string) int64 { return callsOf(n.info, command) }),
	}
}

// attribute finds a value in INFO's name=value,name=value lists.
func attribute(list, name string) string {
	for pair := range strings.SplitSeq(list, ",") {
		if value, ok := strings.CutPrefix(pair, name+"="); ok {
			return value
		}
	}
	return ""
}

func (ns nodes) each(f func(int, *node)) {
	var group sync.WaitGroup
	for i, n := range ns {
		group.Go(func() { f(i, n) })
	}
	group.Wait()
}

func (ns nodes) sum(count func(*node) Counters) (sum Counters) {
	counts := make([]Counters, len(ns))
	ns.each(func(i int, n *node) { counts[i] = count(n) })
	for _, c := range counts {
		c.Keys += sum.Keys
		sum.add(c)
	}
	return sum
}

func (ns nodes) anyAnswered() bool {
	return slices.ContainsFunc(ns, func(n *node) bool { return n.info != nil })
}

func (ns nodes) close() {
	for _, n := range ns {
		n.client.Close()
	}
}

// watch probes every second, or ten times in a short watch.
func (ns nodes) watch(ctx context.Context, config Config) (before Counters, intervals []Interval) {
	before, start := ns.sum((*node).counters), time.Now()
	config.Progress("watching for " + show.Duration(config.Watch))
	for range ticks(ctx, config.Watch, min(time.Second, config.Watch/10)) {
		change := ns.sum(func(n *node) Counters { return n.probe(ctx) })
		elapsed := time.Since(start)
		intervals = append(intervals, Interval{elapsed.Milliseconds(), change})
		config.Progress(fmt.Sprintf("watching, %s of %s: %s hits, %s misses",
			show.Duration(elapsed), show.Duration(config.Watch), show.Count(change.Hits), show.Count(change.Misses)))
	}
	return before, intervals
}

func (ns nodes) describe(report *Report) {
	for _, n := range ns {
		if len(n.took) > 0 {
			// The first probe also had to connect.
			if slowest := slices.Max(append(n.took[1:], 0)); slowest > slowMS*time.Millisecond {
				report.Notes = append(report.Notes, fmt.Sprintf("The slowest answer from %s took %s.", n.Addr, show.Duration(slowest)))
			}
			slices.Sort(n.took)
			n.MedianMS = float64(n.took[(len(n.took)-1)/2].Microseconds()) / 1000
		}
		n.Version = show.Text(cmp.Or(n.info["valkey_version"], n.info["redis_version"]), 20)
		report.Nodes = append(report.Nodes, n.Node)
		if n.info["role"] == "slave" {
			report.Notes = append(report.Notes, n.Addr+" is a replica: it counts only its own reads, and no expiries.")
		}
		if n.info != nil && n.info["keyspace_hits"] == "" {
			report.Skipped = append(report.Skipped, "The hit rate: "+n.Addr+" does not report one.")
		}
	}
	if hint := ns[0].target.TLSHint(ns[0].err); hint != "" && !ns.anyAnswered() {
		report.Notes = append(report.Notes, hint)
	}
}
