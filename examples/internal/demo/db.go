package demo

import (
	"context"
	"database/sql"
	"fmt"
	"iter"
	"slices"
	"sync"
)

// User is a row. Email is unique, and in lower case.
type User struct {
	ID    int64
	Email string
	Team  string
}

// DB stands in for a repository over a SQL table. Each write commits at once.
type DB struct {
	mu      sync.Mutex
	users   []User // in order of id, from 1
	queries int
}

// NewDB returns a table of 300 users, from user1@example.com: the odd in team red, the even in blue.
func NewDB() *DB {
	db := &DB{}
	for id := int64(1); id <= 300; id++ {
		db.users = append(db.users, User{id, fmt.Sprintf("user%d@example.com", id), [...]string{"blue", "red"}[id%2]})
	}
	return db
}

// Queries returns the number of queries since it was last called.
func (db *DB) Queries() int {
	db.mu.Lock()
	defer db.mu.Unlock()
	n := db.queries
	db.queries = 0
	return n
}

func (db *DB) where(match func(User) bool) []User {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.queries++
	return slices.DeleteFunc(slices.Clone(db.users), func(u User) bool { return !match(u) })
}

func (db *DB) first(match func(User) bool) (User, error) {
	if users := db.where(match); len(users) > 0 {
		return users[0], nil
	}
	return User{}, sql.ErrNoRows
}

// UserByID returns a user, or sql.ErrNoRows.
func (db *DB) UserByID(_ context.Context, id int64) (User, error) {
	return db.first(func(u User) bool { return u.ID == id })
}

// UserByEmail returns a user, or sql.ErrNoRows.
func (db *DB) UserByEmail(_ context.Context, email string) (User, error) {
	return db.first(func(u User) bool { return u.Email == email })
}

// UsersByID returns those of the users that exist.
func (db *DB) UsersByID(_ context.Context, ids []int64) (map[int64]User, error) {
	users := map[int64]User{}
	for _, u := range db.where(func(u User) bool { return slices.Contains(ids, u.ID) }) {
		users[u.ID] = u
	}
	return users, nil
}

// TeamIDs returns a range of a team's ids, in order.
func (db *DB) TeamIDs(_ context.Context, team string, offset, limit int) ([]int64, error) {
	var ids []int64
	for i, u := range db.where(func(u User) bool { return u.Team == team }) {
		if i >= offset && len(ids) < limit {
			ids = append(ids, u.ID)
		}
	}
	return ids, nil
}

// UserIDs lists every id.
func (db *DB) UserIDs(context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		for _, u := range db.where(func(User) bool { return true }) {
			if !yield(u.ID, nil) {
				return
			}
		}
	}
}

// Update changes a user, and returns the row as it was.
func (db *DB) Update(_ context.Context, id int64, change func(*User)) (User, error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	if id < 1 || id > int64(len(db.users)) {
		return User{}, sql.ErrNoRows
	}
	old := db.users[id-1]
	change(&db.users[id-1])
	return old, nil
}
