package main

import (
	"cmp"
	"fmt"
)

// featureWorkloads time what no peer has, on a small and a large input, against corral without it.
func featureWorkloads() []workload {
	with := func(name string, f features) contender { return contender{name: "corral, " + name, features: f} }
	local := func(contenders []contender) (tiered []contender) {
		for _, c := range contenders {
			c.local = true
			tiered = append(tiered, c)
		}
		return tiered
	}
	dependents := []contender{corralPlain,
		with("DependsOn 1 row", features{dependencies: 1}), with("DependsOn 1,000 rows", features{dependencies: 1000})}
	nestedReads := []contender{
		with("a nested Get", features{dependencies: 1, nestedReads: true}),
		with("a nested GetMany of 1,000", features{dependencies: 1000, nestedReads: true})}
	peeks := []contender{corralPlain, with("Peek", features{peek: true})}
	audits := []contender{corralPlain, with("WithAudit(0.001)", features{audit: 0.001}), with("WithAudit(1)", features{audit: 1})}
	loaders := []contender{corralPlain, with("100 Loaders", features{loaders: 100})}
	transaction := func(keys, loaders int) workload {
		contenders := []contender{
			{name: "corral", features: features{loaders: loaders}},
			with("Transaction", features{loaders: loaders, deletes: inTransaction})}
		if keys > loaders {
			contenders = append(contenders, with("one call for each Loader", features{loaders: loaders, deletes: perLoader}))
		}
		return workload{
			name:    fmt.Sprintf("transaction-%d-on-%d", keys, loaders),
			title:   fmt.Sprintf("Invalidations in a Transaction and without one, 1 caller; keys: %d, Loaders: %d", keys, loaders),
			measure: oneDelete, callers: 1, batch: keys, contenders: contenders,
		}
	}
	all := []workload{
		{name: "depends", title: "Redis hits on values with dependencies, 256 callers", callers: 256, contenders: dependents},
		{name: "depends-single", title: "Redis hits on values with dependencies, 1 caller", callers: 1, contenders: dependents},
		{name: "depends-local", title: "Local hits on values with dependencies", zipf: true, contenders: local(dependents)},
		{name: "depends-cold", title: "Cold misses of values with dependencies, 256 callers", measure: misses,
			keys: 1_000_000, callers: 256, warmUp: 128, contenders: against(nestedReads, dependents...)},
		transaction(1, 1), transaction(100, 1), transaction(10, 10), transaction(100, 10),
		{name: "peek", title: "Peek and Get from Redis, 256 callers", callers: 256, contenders: peeks},
		{name: "peek-20KB", title: "Peek and Get from Redis, values of 20 KB, 64 callers", callers: 64, keys: 1000,
			table: rowsOf(20_000), contenders: peeks},
		{name: "peek-local", title: "Peek and Get from the local tier", zipf: true, contenders: local(peeks)},
		{name: "audit", title: "Redis hits with the audit on, 256 callers", callers: 256, contenders: audits},
		{name: "audit-local", title: "Local hits with the audit on", zipf: true, contenders: local(audits)},
		{name: "loaders", title: "Redis hits, 1 and 100 Loaders on one client, 256 callers", callers: 256, contenders: loaders},
		{name: "loaders-local", title: "Local hits, 1 and 100 Loaders on one client", zipf: true, contenders: local(loaders)},
		{name: "loaders-cold", title: "Cold misses, 1 and 100 Loaders on one client, 256 callers", measure: misses,
			keys: 1_000_000, callers: 256, contenders: loaders},
	}
	for i := range all {
		w := &all[i]
		w.variants, w.keys = true, cmp.Or(w.keys, 2000)
		if w.measure == nil {
			w.measure = hits
		}
	}
	return all
}
