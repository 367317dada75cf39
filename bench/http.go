package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"time"
)

// overHTTP measures a mix of reads and writes from end to end: HTTP clients, a server for each instance,
// and a real database.
func overHTTP(s *session, l *lab, w workload) error {
	order, server := newSequence(w), l.startSQLTable(w.keys)
	columns := slices.Concat([]column{{title: "Requests/s", format: rate}, {title: "p99", format: millis}}, mixColumns,
		[]column{{title: "CPU µs/request", format: plain}, {title: "Redis round trip", format: millis}})
	fmt.Fprint(s.out, "The clients share this process and its CPU figure. The round trip is the median of PINGs sent during the\n"+
		"turn, so it includes their wait for a core.\n\n")
	return s.compete(w, columns, func(index int) (entrant, error) {
		db := newDatabase(w.keys)
		db.server = server
		f, err := l.startWarm(w, index, w.mix.instances, db)
		if err != nil {
			return entrant{}, err
		}
		var endpoints []endpoint
		for _, in := range f {
			endpoints = append(endpoints, l.serve(direct(in, db), w.callerCount()/len(f)+1))
		}
		return entrant{f[0].setup, func(round int) (sample, error) {
			loads, stopPings := db.loads(), l.startPings()
			total, c, err := s.drive(l, w, func(me *caller) error {
				began := time.Now()
				err := w.mix.call(endpoints, db, me, order.next(me, round))
				me.millis = append(me.millis, millisSince(began))
				return err
			}, f.finish)
			roundTrip := stopPings()
			if err != nil {
				return nil, err
			}
			slices.Sort(total.millis)
			calls, p99 := float64(total.calls), total.millis[len(total.millis)*99/100]
			figures, err := mixFigures(w.contenders[index], total, db.loads()-loads)
			return slices.Concat(sample{calls / c.elapsed.Seconds(), p99}, figures, sample{c.cpu.Seconds() * 1e6 / calls, roundTrip}), err
		}}, nil
	})
}

// serve puts an HTTP server in front of an endpoint, and returns the way to it over that many connections.
func (l *lab) serve(service endpoint, connections int) endpoint {
	server := httptest.NewServer(rowHandler(service))
	l.Cleanup(server.Close)
	idle := make(httpClient, connections)
	for range connections {
		conn, err := net.Dial("tcp", server.Listener.Addr().String())
		if err != nil {
			l.Fatalf("connecting to the service: %v", err)
		}
		l.Cleanup(func() { conn.Close() })
		idle <- bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn))
	}
	return endpoint{idle.read, idle.write}
}

func rowHandler(service endpoint) http.Handler {
	mux := http.NewServeMux()
	handle := func(pattern string, answer func(ctx context.Context, out io.Writer, i int) error) {
		mux.HandleFunc(pattern, func(out http.ResponseWriter, r *http.Request) {
			i, err := strconv.Atoi(r.PathValue("id"))
			if err == nil {
				err = answer(r.Context(), out, i)
			}
			if err != nil {
				http.Error(out, err.Error(), http.StatusInternalServerError)
			}
		})
	}
	handle("GET /rows/{id}", func(ctx context.Context, out io.Writer, i int) error {
		got, err := service.read(ctx, i)
		if err != nil {
			return err
		}
		return json.NewEncoder(out).Encode(plainRows.build(got))
	})
	handle("POST /rows/{id}", func(ctx context.Context, _ io.Writer, i int) error { return service.write(ctx, i) })
	return mux
}

// httpClient is a pool of idle connections. http.Client would take as much CPU as the server that is measured.
type httpClient chan *bufio.ReadWriter

func (c httpClient) read(_ context.Context, i int) (stamp, error) {
	body, err := c.do(http.MethodGet, i)
	if err != nil {
		return wrong, err
	}
	var r row
	err = json.Unmarshal(body, &r)
	got := plainRows.inspect(r)
	if err == nil && got.id != int64(i) {
		err = wrongAnswer(i)
	}
	return got, err
}

func (c httpClient) write(_ context.Context, i int) error {
	_, err := c.do(http.MethodPost, i)
	return err
}

func (c httpClient) do(method string, i int) ([]byte, error) {
	conn := <-c
	defer func() { c <- conn }()
	fmt.Fprintf(conn, "%s /rows/%d HTTP/1.1\r\nHost: service\r\n\r\n", method, i)
	if err := conn.Flush(); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(conn.Reader, nil)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, body)
	}
	return body, err
}
