package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/corral/corral"
)

// replayJitter makes up for a little of what the short TTL takes away: the default of 0.1 spreads an
// hour over 360 s, but 6 s over only 0.6 s.
const replayJitter = 0.5

// findings is all that the incident measures.
type findings struct {
	naive, corral                  timeline
	naiveFlood, nullFlood          flooded
	bloomFlood                     flooded
	naiveExpiring, corralExpiring  int
	rebuildByGet, rebuildByGetMany int
	audited                        forgotten
	followed                       followed
}

func (s *stage) incident(ctx context.Context, out io.Writer) (r findings, err error) {
	printReplayPlan(out, s)
	fmt.Fprintf(out, "Only corral gets: its defaults and WithJitter(%v), which spreads these TTLs over %v; the default\n"+
		"spreads an hour's over 6m. It has no local tier and no batch function here.\n\n",
		replayJitter, time.Duration(replayJitter*float64(s.ttl)))
	r.audited, err = s.auditForgottenWrite(ctx, func() error { return s.avalanche(ctx, out, &r) })
	if err != nil {
		return r, err
	}

	fmt.Fprintf(out, "\nFlooding with random ids that do not exist, from %d callers...\n\n", floodCallers)
	hour := corral.WithTTL(time.Hour)
	ids := missingIDs(max(s.flood, s.bloomFlood))
	r.naiveFlood, err = measure(ctx, s, naive(time.Hour), flood(ids[:s.flood]))
	if err != nil {
		return r, err
	}
	r.nullFlood, err = measure(ctx, s, withCorral(hour), flood(ids[:s.flood]))
	if err != nil {
		return r, err
	}
	bloom := corral.WithBloom[Policy](regions, s.regionIDs)
	r.bloomFlood, err = measure(ctx, s, withCorral(hour, bloom), floodFiltered(ids[:s.bloomFlood]))
	if err != nil {
		return r, err
	}
	printFloods(out, []string{"naive cache-aside", "corral, Bloom off", "corral, Bloom on"}, r.naiveFlood, r.nullFlood, r.bloomFlood)

	r.naiveExpiring, err = measure(ctx, s, naive(time.Hour), (*fleet).mostExpiring)
	if err != nil {
		return r, err
	}
	r.corralExpiring, err = measure(ctx, s, withCorral(hour), (*fleet).mostExpiring)
	if err != nil {
		return r, err
	}
	r.rebuildByGet, err = measure(ctx, s, withBatch(hour), (*fleet).rebuildByGet)
	if err != nil {
		return r, err
	}
	r.rebuildByGetMany, err = measure(ctx, s, withBatch(hour), (*fleet).rebuildByGetMany)
	if err != nil {
		return r, err
	}
	printSummary(out, r)
	printAudited(out, r.audited)

	r.followed, err = measure(ctx, s, withCorral(hour), (*fleet).followForgottenWrite)
	if err != nil {
		return r, err
	}
	printFollowed(out, r.followed)
	return r, nil
}

func (s *stage) avalanche(ctx context.Context, out io.Writer, r *findings) (err error) {
	fmt.Fprintf(out, "Replaying with naive cache-aside (%d s)...\n", s.seconds)
	r.naive, err = measure(ctx, s, naive(s.ttl), (*fleet).replay)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Replaying with corral (%d s)...\n\n", s.seconds)
	r.corral, err = measure(ctx, s, withCorral(corral.WithTTL(s.ttl), corral.WithJitter(replayJitter)), (*fleet).replay)
	if err != nil {
		return err
	}
	printChart(out, r.naive, r.corral)
	return nil
}
