package testenv

import "slices"

// RestartWith is Restart with more arguments, such as "--appendonly", "yes", for this start only.
func (s *RedisServer) RestartWith(extraArgs ...string) {
	s.mu.Lock()
	usual := s.argv
	s.argv = slices.Concat(usual, extraArgs)
	s.mu.Unlock()

	s.Restart()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.argv = usual
}

// CatchUp undoes FallBehind.
func (s *RedisServer) CatchUp() { s.mustDo("CONFIG", "SET", "masterauth", "") }
