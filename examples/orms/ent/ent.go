// Package ent is a minimal stand-in for the code that ent generates: the same signatures, over a map.
package ent

import (
	"context"
	"errors"
)

// User is an entity.
type User struct {
	ID   int
	Name string
}

// Client has a client for each entity.
type Client struct{ User UserClient }

// UserClient reads users.
type UserClient map[int]*User

// Get returns a user, or a *NotFoundError.
func (c UserClient) Get(_ context.Context, id int) (*User, error) {
	if user, ok := c[id]; ok {
		return user, nil
	}
	return nil, &NotFoundError{}
}

// NotFoundError reports a missing entity.
type NotFoundError struct{}

func (*NotFoundError) Error() string { return "ent: user not found" }

// IsNotFound reports whether err is a *NotFoundError.
func IsNotFound(err error) bool { return errors.As(err, new(*NotFoundError)) }
