package rolling

import "github.com/corral/corral"

// The first build writes. Only this tree's pages follow their rows, and the released build's must not disturb them.
func invalidationsReachDependents(d *deploy) {
	released, tree := d.first, d.second
	if released.name != "released" {
		released, tree = tree, released
	}
	writer, old := d.start(d.first), d.start(released, "pages")
	plain, local := d.start(tree, "pages"), d.start(tree, "pages", "local")

	for _, id := range []int{small, absent} {
		plain.readsFrom(corral.FromLoad, id)
		old.readsFrom(corral.FromLoad, id) // it passes over the record with dependencies
		old.readsFrom(corral.FromRedis, id)
		plain.readsFrom(corral.FromRedis, id) // and has left it there
	}
	for i, invalidate := range d.invalidations(writer) {
		for _, id := range []int{small, 10 + i} { // a row, and a null
			plain.settlesOn(corral.FromRedis, id)
			local.settlesOn(corral.FromLocal, id)
			d.db.write(id)
			invalidate(id)
			plain.read(id)
			local.read(id)
		}
	}
	if damaged := old.stats().DamagedEntries + plain.stats().DamagedEntries; damaged > 0 {
		d.Errorf("%d entries were taken for damaged", damaged)
	}
}
