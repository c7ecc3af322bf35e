_target_: riskbench.design.splits.LeaveOneGroupOut
column: ???
missing: refuse
max_levels: 50
group: null
