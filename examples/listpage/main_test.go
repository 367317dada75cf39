package main

func Example() {
	main()
	// Output:
	// cold: [{1 user1@example.com red} {3 user3@example.com red} {5 user5@example.com red}], queries: 2
	// warm: [{1 user1@example.com red} {3 user3@example.com red} {5 user5@example.com red}], queries: 0
	// after a move: [{1 user1@example.com red} {2 user2@example.com red} {3 user3@example.com red}], queries: 2
	// after an edit: [{1 user1@example.com red} {2 user2@example.com red} {3 new@example.com red}], queries: 2
}
