package soak

import (
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"
)

// failoverGrace is how long old rows are allowed after clients have reached a new primary.
const failoverGrace = time.Second

// usingData finds the clients in CLIENT LIST whose last command was about keys. Others may only be asking
// for the server's role or the Cluster's layout.
var usingData = regexp.MustCompile(`(?m) name=(\S+) .* cmd=(?:get|mget|set|del|eval|evalsha) `)

// failoverWatch finds failovers by asking the servers, so it takes no word of corral's for them, and also
// sees those that Sentinel or Cluster starts by itself. A failover is one process going from replica to
// primary. A restart is none.
type failoverWatch struct {
	log *slog.Logger
	// Each server has a lock of its own, so that a frozen one does not hold up the others.
	servers map[*server]*sighting

	mu        sync.Mutex
	clients   map[string]bool
	failovers []*failover
}

// sighting is what was last seen of a server.
type sighting struct {
	sync.Mutex
	runID, role string
	at          instant
	failover    *failover // the latest that made it a primary
}

type failover struct {
	// begin is when the server was last seen as a replica, and reached when the last client came to it.
	begin, reached instant
	awaited        map[string]bool
}

func (f *failover) arrive(client string) {
	if f.awaited[client] {
		delete(f.awaited, client)
		f.reached = now()
	}
}

func watchFailovers(t *testing.T, servers []*server, log *slog.Logger) *failoverWatch {
	w := &failoverWatch{log: log, servers: map[*server]*sighting{}, clients: map[string]bool{}}
	for _, s := range servers {
		w.servers[s] = &sighting{}
	}
	var watching sync.WaitGroup
	for _, s := range servers {
		watching.Go(func() {
			for interval := time.Duration(0); pause(t.Context(), interval); {
				w.look(s)
				interval = 50 * time.Millisecond
				if w.allReached() != nil {
					interval = 10 * time.Millisecond // seeing an arrival late would excuse too much
				}
			}
		})
	}
	t.Cleanup(func() {
		for _, s := range servers {
			s.Thaw()
		}
		watching.Wait()
	})
	return w
}

func (w *failoverWatch) join(client string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.clients[client] = true
}

func (w *failoverWatch) leave(client string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.clients, client)
	for _, f := range w.failovers {
		f.arrive(client)
	}
}

// look brings the watch up to date with a server. Call it before a promotion, so that none is missed.
func (w *failoverWatch) look(s *server) {
	last := w.servers[s]
	last.Lock()
	defer last.Unlock()
	asked := now()
	info := s.info("server", "replication")
	runID, role := info["run_id"], info["role"]
	if runID == "" || role == "" {
		return
	}
	var clients string
	if role == "master" && (last.role != role || w.awaits(last.failover)) {
		clients = s.admin.ClientList(ctx).Val()
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	if runID != last.runID || role != last.role {
		w.log.Info("server", "addr", s.Addr, "role", role, "restarted", runID != last.runID)
		if last.failover != nil { // nobody can reach it any longer
			for client := range last.failover.awaited {
				last.failover.arrive(client)
			}
		}
		if runID == last.runID && role == "master" {
			last.failover = &failover{begin: last.at, reached: now(), awaited: maps.Clone(w.clients)}
			w.failovers = append(w.failovers, last.failover)
		}
	}
	last.runID, last.role, last.at = runID, role, asked
	for _, match := range usingData.FindAllStringSubmatch(clients, -1) {
		if last.failover != nil && last.failover.awaited[match[1]] {
			w.log.Info("reached the new primary", "client", match[1], "addr", s.Addr)
			last.failover.arrive(match[1])
		}
	}
}

func (w *failoverWatch) awaits(f *failover) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return f != nil && len(f.awaited) > 0
}

// allReached returns an error while a client has yet to reach a new primary.
func (w *failoverWatch) allReached() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, f := range w.failovers {
		if len(f.awaited) > 0 {
			return fmt.Errorf("%v have not reached the primary of %v", slices.Sorted(maps.Keys(f.awaited)), f.begin)
		}
	}
	return nil
}

// windows returns the times in which old rows are allowed, in the order of their beginnings.
func (w *failoverWatch) windows() (all []window) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, f := range w.failovers {
		end := f.reached.add(failoverGrace)
		if len(f.awaited) > 0 {
			end = never
		}
		all = append(all, window{everyone, f.begin, end})
	}
	return all
}
