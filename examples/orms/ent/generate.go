// Package ent is the code that ent generates from the package schema.
package ent

//go:generate go run entgo.io/ent/cmd/ent@v0.14.6 generate ./schema
