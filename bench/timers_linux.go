package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// sharpenTimers lets sleeps of under a millisecond end on time, while the lab lasts. An idle Go process
// waits in epoll, which counts in whole milliseconds, unless a file wakes it sooner.
func sharpenTimers(l *lab) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		l.Fatalf("creating a timer: %v", err)
	}
	ticks := os.NewFile(uintptr(fd), "timer")
	l.Cleanup(func() { ticks.Close() })
	period := unix.NsecToTimespec(int64(100 * time.Microsecond))
	if err := unix.TimerfdSettime(fd, 0, &unix.ItimerSpec{Interval: period, Value: period}, nil); err != nil {
		l.Fatalf("setting a timer: %v", err)
	}
	go func() {
		var count [8]byte
		for {
			if _, err := ticks.Read(count[:]); err != nil {
				return
			}
		}
	}()
}
