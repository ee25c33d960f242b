"""Fair routing: the policy, eligibility, assignment, simulation and community statistics."""
