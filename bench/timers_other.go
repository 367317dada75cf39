//go:build !linux

package main

// sharpenTimers is needed only where Go waits in epoll.
func sharpenTimers(*lab) {}
